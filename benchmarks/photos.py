"""The sets of photographs, and training on some of their rows, for the benchmarks that use them.

DATA holds `photos/NAME.zip`, each with `images/`, `pool.csv` and `test.csv`.
"""

import csv
import json
import os
import time
import zipfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from multiprocessing import Queue, get_context
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

import glyphline
from glyphline.core.progress import tracked
from glyphline.pipeline.export.export import export
from glyphline.pipeline.export.settings import ExportSettings
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.pipeline.train.train import train

SETS = "meters_lcd", "plates_cn", "wire_markers", "words_iiit5k"

Data = Annotated[Path, typer.Argument(exists=True, file_okay=False, resolve_path=True)]
Work = Annotated[Path | None, typer.Option(resolve_path=True, help="A folder to keep.")]
Only = Annotated[list[str] | None, typer.Option(help="A set to measure; repeatable.")]


class Row(NamedTuple):
    image: Path
    text: str


def rows_of(data: Path, work: Path, name: str, file: str) -> list[Row]:
    """The set is unpacked into `work`."""
    if not (folder := work / name).exists():
        with zipfile.ZipFile(data / "photos" / f"{name}.zip") as archive:
            archive.extractall(work)
    with (folder / file).open(encoding="utf-8", newline="") as rows:
        return [Row(folder / row["image"], row["text"]) for row in csv.DictReader(rows)]


def train_and_export(out: Path, settings: TrainSettings) -> float:
    """From `records` to `model.onnx`, both in `out`. Returns the seconds of training."""
    started = time.perf_counter()
    train(out / "records", out / "keras", settings.model_copy(update={"must_learn": False}))
    seconds = time.perf_counter() - started
    export(out / "keras", out / "records", out / "model.onnx", ExportSettings(check_images=8))
    return seconds


def trained(
    rows: Sequence[Row], out: Path, settings: TrainSettings, **convert: object
) -> dict[str, float]:
    out.mkdir(exist_ok=True)
    with chdir(out):  # where MLflow's store goes
        glyphline.convert(rows, out / "records", None, **convert)
        return {"seconds": train_and_export(out, settings)}


def kept(path: Path, measure: Callable[[], dict[str, float]]) -> dict[str, float]:
    """Measured once, and from then on read from `path`."""
    if not path.exists():
        path.write_text(json.dumps(measure()))
    return dict(json.loads(path.read_text()))


def markdown(rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" if row else "" for row in rows)


def print_table(rows: Iterable[Sequence[str]]) -> None:
    print(markdown(rows))


def side_by_side(jobs: Sequence[Callable[[], object]]) -> None:
    """Each on a core of its own."""
    context = get_context("spawn")
    cores, free = os.sched_getaffinity(0), context.Queue()
    for core in cores:
        free.put(core)
    with ProcessPoolExecutor(len(cores), context, _take_a_core, (free,)) as pool:
        for job in tracked(list(map(pool.submit, jobs)), "measuring", len(jobs)):
            job.result()


def _take_a_core(free: "Queue[int]") -> None:
    os.sched_setaffinity(0, [free.get()])
