"""Accuracy and training time from a few labels: `python benchmarks/few_labels.py DATA`.

DATA holds `photos/NAME.zip`, each with `images/`, `pool.csv` and `test.csv`. A model learns from
the first rows of the pool, with no settings but its start and seed, and its exported file reads
`test.csv`. With --work, finished measurements are kept, and a second call goes on from there.
"""

import csv
import json
import statistics
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import chdir
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image, ImageOps

import glyphline
from glyphline.core.images import decode
from glyphline.pipeline.export.export import export
from glyphline.pipeline.export.settings import ExportSettings
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.pipeline.train.train import train

SETS = "meters_lcd", "plates_cn", "wire_markers", "words_iiit5k"
LABELS = "25", "100", "400", "all"
STARTS = {"the base": None, "scratch": Path("scratch")}  # the base is what `train` chooses
HEADLINE, SEEDS = ("100", "the base"), 3

_MARGIN = [(8, 8), (16, 16), (0, 0)]  # pixels above and below, and at each side


def _repeated_edge(image: Image.Image, noise: float = 0) -> Image.Image:
    padded = np.pad(np.asarray(image), _MARGIN, "edge")
    grain = np.random.default_rng(0).normal(0, noise, (*padded.shape[:2], 1))
    return Image.fromarray((padded + grain).round().clip(0, 255).astype(np.uint8))


CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "As they are": lambda image: image,
    "Inverted": ImageOps.invert,
    "A white margin": lambda image: ImageOps.expand(image, (16, 8), "white"),
    "A margin that repeats the edge": _repeated_edge,
    "That, with noise, so it cannot be cut off": lambda image: _repeated_edge(image, 2),
}


class Benchmark:
    def __init__(self, data: Path, work: Path) -> None:
        self._data, self._work = data, work

    def runs(self, name: str, labels: str, start: str) -> list[dict[str, float]]:
        pool = len(self._rows(name, "pool.csv"))
        count = pool if labels == "all" else min(pool, int(labels))
        seeds = SEEDS if (labels, start) == HEADLINE else 1
        return [self._kept(name, count, start, seed) for seed in range(seeds)]

    def _kept(self, name: str, count: int, start: str, seed: int) -> dict[str, float]:
        path = self._work / f"{name}-{count}-{start.split()[-1]}-{seed}.json"
        if not path.exists():
            settings = TrainSettings(seed=seed, start_from=STARTS[start], must_learn=False)
            path.write_text(json.dumps(self._measured(name, count, settings, path.with_suffix(""))))
        return dict(json.loads(path.read_text()))

    def _measured(
        self, name: str, count: int, settings: TrainSettings, out: Path
    ) -> dict[str, float]:
        glyphline.convert(self._rows(name, "pool.csv")[:count], records := out / "records")
        started = time.perf_counter()
        train(records, out / "keras", settings)
        result = {"seconds": time.perf_counter() - started}
        export(out / "keras", records, out / "model.onnx", ExportSettings(check_images=8))
        reader = glyphline.Reader(out / "model.onnx")
        test = [(decode(path).convert("RGB"), text) for path, text in self._rows(name, "test.csv")]
        for title, change in list(CHANGES.items())[: None if count == int(HEADLINE[0]) else 1]:
            right = (reader.read(change(image)).text == text for image, text in test)
            result[title] = statistics.fmean(right)
        return result

    def _rows(self, name: str, file: str) -> list[tuple[Path, str]]:
        if not (folder := self._work / name).exists():
            with zipfile.ZipFile(self._data / "photos" / f"{name}.zip") as archive:
                archive.extractall(self._work)
        with (folder / file).open(encoding="utf-8", newline="") as rows:
            return [(folder / row["image"], row["text"]) for row in csv.DictReader(rows)]


def tables(benchmark: Benchmark, sets: list[str], labels: list[str]) -> Iterator[list[str]]:
    def mean(name: str, count: str, start: str, key: str) -> float:
        return statistics.fmean(run[key] for run in benchmark.runs(name, count, start))

    names, plain = [f"`{name}`" for name in sets], next(iter(CHANGES))
    yield from (["Labels", "Start", *names], ["---"] * (2 + len(sets)))
    for row in ((count, start) for count in labels for start in STARTS):
        cells = (f"{mean(n, *row, plain):.1%} in {mean(n, *row, 'seconds'):.0f} s" for n in sets)
        yield [*row, *cells]
    if HEADLINE[0] in labels:
        yield from ([], ["Test images", *names], ["---"] * (1 + len(sets)))
        for title in CHANGES:
            yield [title, *(f"{mean(name, *HEADLINE, title):.1%}" for name in sets)]


def main(
    data: Annotated[Path, typer.Argument(exists=True, file_okay=False, resolve_path=True)],
    work: Annotated[Path | None, typer.Option(resolve_path=True, help="A folder to keep.")] = None,
    only: Annotated[list[str] | None, typer.Option(help="A set to measure; repeatable.")] = None,
    labels: Annotated[list[str] | None, typer.Option(help="A count, or all; repeatable.")] = None,
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        (work := work or Path(scratch)).mkdir(parents=True, exist_ok=True)
        with chdir(work):  # where MLflow's store goes
            rows = list(tables(Benchmark(data, work), only or list(SETS), labels or list(LABELS)))
    print(*(f"| {' | '.join(row)} |" if row else "" for row in rows), sep="\n")


if __name__ == "__main__":
    typer.run(main)
