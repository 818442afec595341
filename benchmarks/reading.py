"""What each way of reading gains and costs: `python benchmarks/reading.py MODEL RECORDS`.

With --files, the zip of images that the records came from, it also races `ddddocr`, which must be
installed: `pip install ddddocr`.
"""

import statistics
import time
import zipfile
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
import typer

from glyphline import Reader, Record
from glyphline.core.progress import tracked
from glyphline.records.manifest import Manifest
from glyphline.records.shards import read_records
from glyphline.report.calibration import Outcome, calibration_error

T = TypeVar("T")

_ROUNDS = 5
_WITHOUT_TEXT = 500  # images of each kind


def timed(read: Callable[[Any], T], images: Sequence[Any]) -> tuple[list[T], float]:
    """The results, and the milliseconds for each image."""
    started = time.perf_counter()
    results = [read(image) for image in images]
    return results, 1000 * (time.perf_counter() - started) / len(images)


def gains(model: Path, test: list[Record], lengths: set[int]) -> None:
    pattern = f".{{{min(lengths)},{max(lengths)}}}"
    readers = {
        "Greedy (the default)": Reader(model),
        "`--beam-width 16`": Reader(model, beam_width=16),
        f"`--pattern '{pattern}'`": Reader(model, pattern=pattern),
        "`--multi-view`": Reader(model, multi_view=True),
    }
    rows: list[str] = []
    greedy: list[bool] = []
    for name, reader in tracked(readers.items(), "reading", len(readers)):
        readings, milliseconds = timed(reader.read, [record.pixels for record in test])
        right = [one.text == record.text for one, record in zip(readings, test, strict=True)]
        greedy = greedy or right
        changes = np.array(right, int) - np.array(greedy, int)
        error = calibration_error(list(map(Outcome, (one.confidence for one in readings), right)))
        rows.append(
            f"| {name} | {statistics.fmean(right):.2%} | {sum(changes > 0)} | {sum(changes < 0)} "
            f"| {error:.3f} | {milliseconds:.2f} |"
        )
    print(f"| {len(test):,} images | Accuracy | Fixed | Broken | Calibration error | ms each |")
    print("|---|---|---|---|---|---|", *rows, sep="\n")


def without_text(model: Path, shape: tuple[int, ...]) -> None:
    rng, reader = np.random.default_rng(0), Reader(model)
    kinds: dict[str, Callable[[], Any]] = {
        "blank": lambda: np.full(shape, rng.integers(256)),
        "uniform noise": lambda: rng.integers(0, 256, shape),
        "Gaussian noise": lambda: rng.normal(rng.uniform(0, 255), rng.uniform(5, 80), shape),
    }
    for name, draw in kinds.items():
        images = (draw().clip(0, 255).astype(np.uint8) for _ in range(_WITHOUT_TEXT))
        highest = max(reading.confidence for reading in reader.read_many(images))
        print(f"Highest confidence in {_WITHOUT_TEXT} images, {name}: {highest:.3f}")


def race(model: Path, test: list[Record], files: Path) -> None:
    """From a file's bytes to its text, one at a time. The readers take turns."""
    import ddddocr

    with zipfile.ZipFile(files) as archive:
        by_name = {Path(name).name: name for name in archive.namelist()}
        contents = [archive.read(by_name[Path(record.key).name]) for record in test]
    ours, theirs = Reader(model), ddddocr.DdddOcr(show_ad=False)
    readers: dict[str, Callable[[bytes], str]] = {
        "glyphline": lambda content: ours.read(content).text,
        f"ddddocr {version('ddddocr')}": theirs.classification,
    }
    rounds = [[timed(read, contents) for read in readers.values()] for _ in range(_ROUNDS)]
    medians = []
    for name, results in zip(readers, zip(*rounds, strict=True), strict=True):
        medians.append(statistics.median(milliseconds for _, milliseconds in results))
        right = (text == record.text for text, record in zip(results[0][0], test, strict=True))
        print(f"{name}: {medians[-1]:.2f} ms, {statistics.fmean(right):.1%} of {len(test)} right")
    print(f"glyphline is {medians[1] / medians[0]:.1f} times as fast.")


def main(
    model: Annotated[Path, typer.Argument(exists=True)],
    records: Annotated[Path, typer.Argument(exists=True)],
    files: Annotated[Path | None, typer.Option(exists=True, help="The records' zip.")] = None,
) -> None:
    manifest = Manifest.load(records)
    val, test = (list(read_records(manifest.checked_shards(records, s))) for s in ("val", "test"))
    gains(model, test, {len(record.text) for record in val})
    without_text(model, test[0].pixels.shape)
    if files:
        race(model, test, files)


if __name__ == "__main__":
    typer.run(main)
