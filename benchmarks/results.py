"""Measures the tables for crops in docs/results.md, on one commit: `make results`.

DATA holds `photos/NAME.zip` and the captcha sets of `cases.py`. Trainings run side by side, each
on a core of its own, and all that is timed finely runs alone. It needs Linux and Chromium. With
--work, finished trainings are kept, and a second call on the same commit goes on from there.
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
import shipping
import typer
from photos import SETS, Data, Work, kept, rows_of, side_by_side
from results_page import Table, clean_commit, write_results

from glyphline.pipeline.train.settings import TrainSettings

_WAYS = ["scratch", "base", "untouched", "tuned", "distilled"]
_LABELS = ["400"]
_CAPTCHAS = cases.CAPTCHA_V2, cases.ARITHMETIC, cases.VARIABLE_WIDTH
_SHIPPED = "plates_cn"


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
    write_results(tables, "Crops", commit)


def _measure(data: Path, work: Path, ppocr: Path) -> dict[str, Table]:
    photos, sets = few_labels.Benchmark(data, work, ppocr, most_seeds=1), list(SETS)
    tests = {name: rows_of(data, work, name, "test.csv") for name in sets}  # unpacks them
    rows = [*product([few_labels.HEADLINE], reversed(_WAYS)), *product(_LABELS, ["base"])]
    trainings: list[Callable[[], object]] = [partial(_captchas, c, data, work) for c in _CAPTCHAS]
    trainings += [partial(photos.mean, name, *row, "seconds") for row in rows for name in sets]
    side_by_side(trainings)

    tables: dict[str, Table] = {
        "Choosing a start": list(few_labels.by_way(photos, sets, _WAYS)),
        "More labels": list(few_labels.by_labels(photos, sets, _LABELS, ["base"])),
        "Changed images": list(few_labels.by_change(photos, sets)),
        "Captchas": [
            ["Set", "Accuracy", "Test images", "Character error rate", "Time"],
            ["---"] * 5,
            _captcha_row("The default pipeline", kept(work / "default.json", _default_pipeline)),
            *(_captcha_row(f"`{case.name}`", _captchas(case, data, work)) for case in _CAPTCHAS),
        ],
    }
    folder, test = partial(photos.folder, _SHIPPED, int(few_labels.HEADLINE)), tests[_SHIPPED]
    others = {few_labels.WAYS[way].title: folder(way, 0) for way in ("scratch", "tuned")}
    with chdir(folder("base", 0)):
        tables["Speed"] = list(shipping.speed(test, ppocr, others))
        tables["Other runtimes"] = list(shipping.targets(test))
        tables["Serving"] = list(shipping.serving(test))
    return tables


def _captchas(case: cases.Case, data: Path, work: Path) -> dict[str, float]:
    def measure() -> dict[str, float]:
        records = case.records(data, work)
        return cases.run_stages(records, records, work / case.name, TrainSettings())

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
