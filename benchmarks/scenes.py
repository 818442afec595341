"""Finding and reading text in whole photographs: `python benchmarks/scenes.py DATA`.

DATA holds `scenes/NAME.zip`, each with `images/`, `pool.csv` and `test.csv`. The real commands
train on the first 100 rows of the pool, with their boxes and without, and no settings but the
start and the seed. The exported file then reads the test photographs. With --work, finished
measurements are kept, and a second call goes on from there. It needs Linux, and --rapidocr needs
`pip install rapidocr`.
"""

import csv
import json
import math
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer
from photos import Data, Only, Work, kept, side_by_side
from PIL import Image, ImageDraw
from results_page import print_tables

import glyphline
from glyphline.images.boxes import CORNER_COLUMNS, Box, Points, overlap, rotation
from glyphline.images.decoding import decode

SETS = "water_meters", "lcd_meters", "cars_us"

_LABELS, _FOLDS = 100, 3
_COLUMNS = "image", "text", *CORNER_COLUMNS
_OTHERS = 50  # photographs of each other set
_TIMED = 30  # photographs


class Row(NamedTuple):
    image: Path
    text: str
    corners: Points


class Case(NamedTuple):
    name: str
    seeds: int = 1
    ppocr: bool = False
    turned: bool = False  # by any angle with boxes, and by quarter turns without
    typed: bool = False  # whether the label file has the texts alone

    @property
    def title(self) -> str:
        turns = ", quarter turns" if self.typed else ", turned"
        return f"`{self.name}`" + ", from PP-OCR" * self.ppocr + turns * self.turned


CASES = (
    *(Case(name, seeds=3, typed=True) for name in SETS),
    Case("cars_us", ppocr=True, typed=True),
    Case("water_meters", turned=True, typed=True),
    *(Case(name, seeds=3 if name == "cars_us" else 1) for name in SETS),
    Case("water_meters", turned=True),
)


class Benchmark(NamedTuple):
    data: Path
    work: Path
    ppocr: Path | None = None
    on_pool: bool = False  # a seed then also picks the fold of the pool that is held out

    def folder(self, case: Case, seed: int) -> Path:
        marks = case._asdict() | {"pool": self.on_pool}
        return self.work / "-".join([case.name, *(k for k in marks if marks[k] is True), str(seed)])

    def measured(self, case: Case, seed: int) -> dict[str, float]:
        (out := self.folder(case, seed)).mkdir(exist_ok=True)
        labelled, tests = self.split(case, seed)
        seconds = kept(out / "trained.json", partial(self._train, labelled, case, seed, out))
        others = [row for name in SETS if name != case.name for row in self.others(name)]
        return seconds | kept(
            out / "tested.json", partial(_test, out / "model.onnx", tests, others)
        )

    def split(self, case: Case, seed: int) -> tuple[list[Row], list[Row]]:
        """The rows to train on, and those to read."""
        pool = self.rows(case, "pool.csv")
        if not self.on_pool:
            return pool[:_LABELS], self.rows(case, "test.csv")
        held_out = range(seed % _FOLDS, len(pool), _FOLDS)
        rest = [row for at, row in enumerate(pool) if at not in held_out]
        return rest[:_LABELS], [pool[at] for at in held_out]

    def others(self, name: str) -> list[Row]:
        return self.rows(Case(name), "pool.csv" if self.on_pool else "test.csv")[:_OTHERS]

    def rows(self, case: Case, file: str) -> list[Row]:
        """The set is unpacked into the working folder."""
        if not (folder := self.work / case.name).exists():
            with zipfile.ZipFile(self.data / "scenes" / f"{case.name}.zip") as archive:
                archive.extractall(self.work)
        with (folder / file).open(encoding="utf-8", newline="") as table:
            cells = [[row[column] for column in _COLUMNS] for row in csv.DictReader(table)]
        rows = [Row(folder / a, b, np.array(rest, float).reshape(4, 2)) for a, b, *rest in cells]
        return [_turned(row, case.typed) for row in rows] if case.turned else rows

    def _train(self, rows: Sequence[Row], case: Case, seed: int, out: Path) -> dict[str, float]:
        with (out / "labels.csv").open("w", encoding="utf-8", newline="") as file:
            cells = ([row.image, row.text, *row.corners.ravel().round(1)] for row in rows)
            csv.writer(file).writerows(
                row[: 2 if case.typed else None] for row in [_COLUMNS, *cells]
            )
        params = {"convert": {"source": "labels.csv"}, "train": {"seed": seed}}
        if case.ppocr:
            params["train"] = {"seed": seed, "start_from": str(self.ppocr)}
        (out / "params.yaml").write_text(json.dumps({"format_version": 1, **params}))
        started = time.perf_counter()
        for line in (
            "convert --out records",
            "train records --out keras",
            "export keras --records records --out model.onnx",
        ):
            command = [sys.executable, "-m", "glyphline", *line.split(), "--params", "params.yaml"]
            with (out / "log.txt").open("a") as log:
                subprocess.run(command, cwd=out, stdout=log, stderr=log, check=True)
        return {"seconds": time.perf_counter() - started, "cores": len(os.sched_getaffinity(0))}


def _turned(row: Row, by_quarters: bool) -> Row:
    """By an angle that follows from its name, on black."""
    degrees = random.Random(row.image.name).uniform(0, 360)
    degrees, suffix = (
        (degrees // 90 * 90, ".quarter.jpg") if by_quarters else (degrees, ".turned.jpg")
    )
    with Image.open(row.image) as image:
        if not (path := row.image.with_suffix(suffix)).exists():
            image.rotate(-degrees, Image.Resampling.BICUBIC, expand=True).save(path, quality=92)
        centred = row.corners - np.divide(image.size, 2)
    with Image.open(path) as turned:
        corners = centred @ rotation(math.radians(degrees)).T + np.divide(turned.size, 2)
    return Row(path, row.text, corners)


def _test(model: Path, tests: Sequence[Row], others: Sequence[Row]) -> dict[str, float]:
    reader, outcomes = glyphline.Reader(model), []
    for path, text, corners in tests:
        image = decode(path).convert("RGB")
        whole, boxed = reader.read(path), reader.read(path, corners.tolist())
        crop = reader.read(Box.of(corners).as_listed().cut_from(image))
        outcomes.append(
            {
                "accuracy": whole.text == text,
                "found": bool(whole.box) and overlap(np.array(whole.box), corners),
                "boxed": boxed.text == text,
                "crop": crop.text == text,
                "painted": reader.read(_painted_out(image, corners)).doubtful,
            }
        )
    means = {key: statistics.fmean(each[key] for each in outcomes) for key in outcomes[0]}
    foreign = statistics.fmean(reader.read(row.image).doubtful for row in others)
    return means | {"others": foreign, "MB": model.stat().st_size / 1e6}


def _painted_out(image: Image.Image, corners: Points) -> Image.Image:
    """In the mean colour of the box and its surroundings."""
    around = corners.mean(0) + 1.5 * (corners - corners.mean(0))
    bounds = *around.min(0).clip(0), *np.minimum(around.max(0), image.size)
    colour = np.asarray(image.crop(tuple(map(round, bounds)))).mean((0, 1))
    ImageDraw.Draw(painted := image.copy()).polygon(
        corners.ravel().tolist(), tuple(map(round, colour))
    )
    return painted


def _rapidocr() -> Callable[[bytes], list[str]]:
    """Every line that it finds, on one thread."""
    from rapidocr import RapidOCR

    threads = {f"EngineConfig.onnxruntime.{kind}_op_num_threads": 1 for kind in ("intra", "inter")}
    engine = RapidOCR(params=threads | {"Global.log_level": "critical"})
    return lambda content: list(engine(content).txts or ())


def _rapidocr_accuracy(benchmark: Benchmark, case: Case) -> dict[str, float]:
    """A hit if any line is the label, but for case, spaces and punctuation."""

    def measure() -> dict[str, float]:
        read, hits = _rapidocr(), []
        for path, text, _ in benchmark.split(case, 0)[1]:
            hits.append(
                text in (re.sub(r"[\W_]", "", line.upper()) for line in read(path.read_bytes()))
            )
        return {"accuracy": statistics.fmean(hits)}

    return kept(benchmark.work / f"rapidocr-{case.name}{'-pool' * benchmark.on_pool}.json", measure)


def _speed(benchmark: Benchmark, case: Case) -> dict[str, float]:
    """Milliseconds from bytes to text on one core. The two take each photograph in turns."""
    reader = glyphline.Reader(benchmark.folder(case, 0) / "model.onnx")
    cores, times = os.sched_getaffinity(0), {"glyphline": 0.0, "RapidOCR": 0.0}
    os.sched_setaffinity(0, [min(cores)])
    readers: list[Callable[[bytes], object]] = [reader.read, _rapidocr()]
    for at, row in enumerate(benchmark.split(case, 0)[1][: _TIMED + 1]):
        for name, read in zip(times, readers, strict=True):
            content, started = row.image.read_bytes(), time.perf_counter()
            read(content)
            times[name] += 1000 * (time.perf_counter() - started) / _TIMED * bool(at)  # once warm
    os.sched_setaffinity(0, cores)
    return times


def tables(
    benchmark: Benchmark, cases: Sequence[Case], rapidocr: bool
) -> dict[str, list[list[str]]]:
    """By their headings in docs/results.md."""
    for case in cases:  # here, and not in two processes at once
        benchmark.split(case, 0), list(map(benchmark.others, SETS))
    plain = [case for case in cases if case.typed and not (case.ppocr or case.turned)]
    timed = [benchmark.measured(case, 0) for case in plain]  # alone, on all cores
    jobs = [
        partial(benchmark.measured, case, seed)
        for case in cases[::-1]
        for seed in range(case.seeds)
    ]
    side_by_side(
        [*jobs, *(partial(_rapidocr_accuracy, benchmark, case) for case in plain if rapidocr)]
    )

    typed, boxed = ([case for case in cases if case.typed == kind] for kind in (True, False))

    def rows(some: Sequence[Case], keys: str) -> Iterator[list[str]]:
        for case in some:
            runs = [benchmark.measured(case, seed) for seed in range(case.seeds)]
            means = (statistics.fmean(run[key] for run in runs) for key in keys.split(", "))
            yield [case.title, *(f"{mean:.1%}" for mean in means)]

    def table(header: str, body: Sequence[list[str]]) -> list[list[str]]:
        return [names := header.split(" | "), ["---"] * len(names), *body]

    accuracy, costs = list(rows(typed, "accuracy, found")), []
    for case, row in zip(typed, accuracy, strict=True):
        known = rapidocr and case in plain
        row.append(f"{_rapidocr_accuracy(benchmark, case)['accuracy']:.1%}" if known else "")
    for case, run in zip(plain, timed, strict=True):
        costs.append([case.title, f"{run['seconds'] / 60:.1f} min", f"{run['MB']:.1f} MB", "", ""])
        if rapidocr:
            ours, theirs = _speed(benchmark, case).values()
            costs[-1][3:] = (
                f"{ours:.0f} ms",
                f"{theirs:,.0f} ms, or {theirs / ours:.0f} times as long",
            )
    return {
        "Whole photographs": table("Set | Right | Found | RapidOCR", accuracy),
        "Whole photographs with boxes": table(
            "Set | Right | Found | Right in the true box",
            list(rows(boxed, "accuracy, found, boxed")),
        ),
        "Crops, and photographs without the text": table(
            "Set | Crops right | Painted out | Other sets",
            list(rows(boxed, "crop, painted, others")),
        ),
        "The cost of a locator": table(
            "Set | Convert to export | File | Reading | RapidOCR", costs
        ),
    }


def main(
    data: Data,
    work: Work = None,
    only: Only = None,
    ppocr: Annotated[Path | None, typer.Option(resolve_path=True, help="A recogniser.")] = None,
    rapidocr: Annotated[bool, typer.Option(help="Compare with RapidOCR.")] = False,
    on_pool: Annotated[
        bool, typer.Option(help="Cross-validate, and leave test.csv alone.")
    ] = False,
) -> None:
    cases = [case for case in CASES if case.name in (only or SETS) and (ppocr or not case.ppocr)]
    with tempfile.TemporaryDirectory() as scratch:
        (work := work or Path(scratch)).mkdir(parents=True, exist_ok=True)
        print_tables(tables(Benchmark(data, work, ppocr, on_pool), cases, rapidocr))


if __name__ == "__main__":
    typer.run(main)
