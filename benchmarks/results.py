"""Measures docs/results.md, on one commit: `make results`.

DATA holds `photos/NAME.zip`, `scenes/NAME.zip` and the captcha sets of `cases.py`. Trainings run
side by side, each on a core of its own, and all that is timed finely runs alone. It needs Linux and
Chromium. With --work, finished measurements are kept, and a second call on the same commit goes on
from there.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated

import cases
import few_labels
import scenes
import shipping
import trust
import typer
from photos import SETS, Data, Work, kept, rows_of, side_by_side
from results_page import PAGE, Table, clean_commit, write_results

from glyphline.pipeline.train.settings import TrainSettings

_STARTS = ["base", "tuned"]
_CAPTCHAS = cases.CAPTCHA_V2, cases.ARITHMETIC, cases.VARIABLE_WIDTH, cases.VARIABLE_WIDTH_PPOCR
_SCENES = [case._replace(seeds=1) for case in scenes.CASES]
_SHIPPED = "plates_cn"  # with all its labels


def main(
    data: Data,
    ppocr: Annotated[Path, typer.Argument(exists=True, resolve_path=True, help="A recogniser.")],
    work: Work = None,
) -> None:
    commit = clean_commit()
    with tempfile.TemporaryDirectory() as scratch:
        (work := (work or Path(scratch)) / commit).mkdir(parents=True, exist_ok=True)
        with chdir(work):  # where MLflow's store goes
            tables = _measure(data, work, ppocr)
    write_results(tables, commit)


def trainings(data: Path, work: Path, ppocr: Path) -> list[Callable[[], object]]:
    photos = few_labels.Benchmark(data, work, ppocr, few_labels.SEEDS)
    whole = scenes.Benchmark(data, work, ppocr)
    for case in _SCENES:  # unpacked here, and not in two processes at once
        whole.split(case, 0)
    crops = {
        (name, photos.count(name, labels), way, seed): None
        for labels, way, name in product(few_labels.LABELS[::-1], _STARTS, SETS)
        for seed in range(few_labels.SEEDS if labels == few_labels.HEADLINE else 1)
    }
    return [
        *(partial(_captchas, case, data, work, ppocr) for case in _CAPTCHAS),
        *(partial(whole.measured, case, 0) for case in _SCENES),
        *(partial(photos.measured, *each) for each in crops),
    ]


def _measure(data: Path, work: Path, ppocr: Path) -> dict[str, Table]:
    photos, sets = few_labels.Benchmark(data, work, ppocr, few_labels.SEEDS), list(SETS)
    photos.mean(_SHIPPED, "all", "tuned", "seconds")  # alone, to time it on all cores
    side_by_side(trainings(data, work, ppocr))

    few_labels.plot(photos, sets, _STARTS, PAGE.with_name("labels.png"))
    names = [*sets, *scenes.SETS, "rendered"]
    trusted = trust.tables(trust.Benchmark(data, work, False), names, few_labels.SEEDS)
    whole = scenes.tables(scenes.Benchmark(data, work, ppocr), _SCENES, rapidocr=True)
    tables: dict[str, Table] = {
        **trusted,
        **whole,
        "More labels": list(few_labels.by_labels(photos, sets, list(few_labels.LABELS), _STARTS)),
        "Changed images": list(few_labels.by_change(photos, sets)),
        "Captchas": [
            ["Set", "Accuracy", "Test images", "Character error rate", "Time"],
            ["---"] * 5,
            _captcha_row("The default pipeline", kept(work / "default.json", _default_pipeline)),
            *(_captcha_row(c.title, _captchas(c, data, work, ppocr)) for c in _CAPTCHAS),
        ],
    }
    folder = partial(photos.folder, _SHIPPED, photos.count(_SHIPPED, "all"))
    test = rows_of(data, work, _SHIPPED, "test.csv")
    with chdir(folder("base", 0)):
        tables["Speed"] = list(shipping.speed(test, ppocr, {"PP-OCR tuned": folder("tuned", 0)}))
        tables["Other runtimes"] = list(shipping.targets(test))
        tables["Serving"] = list(shipping.serving(test))
    return tables


def _captchas(case: cases.Case, data: Path, work: Path, ppocr: Path) -> dict[str, float]:
    def measure() -> dict[str, float]:
        records = case.records(data, work)
        settings = TrainSettings(start_from=ppocr if case.ppocr else None)
        return cases.run_stages(records, records, work / case.name, settings)

    return kept(work / f"{case.name}.json", measure)


def _default_pipeline() -> dict[str, float]:
    """That of the checkout, which is what `init` writes without a source."""
    programs = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["glyphline", "init"], cwd=folder, env=programs, check=True)
        started = time.perf_counter()
        subprocess.run(["dvc", "repro"], cwd=folder, env=programs, check=True)
        seconds = {"seconds": time.perf_counter() - started}
        return seconds | dict(json.loads(Path(folder, "report/metrics.json").read_text()))


def _captcha_row(name: str, run: dict[str, float]) -> list[str]:
    minutes = f"{run['seconds'] / 60:.1f} min"
    return [name, f"{run['accuracy']:.1%}", f"{run['count']:,}", f"{run['cer']:.2%}", minutes]


if __name__ == "__main__":
    typer.run(main)
