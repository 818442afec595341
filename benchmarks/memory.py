"""Peak memory of `train` with ten times the records: `python benchmarks/memory.py`.

Each training is a fresh process, and has the steps to read the larger set once through. With
--unlabelled, it is the unlabelled images that grow, beside a hundred labelled ones.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

_BATCH = 32
_BYTES_PER_UNIT = 1 if sys.platform == "darwin" else 1024  # of ru_maxrss


def peak_megabytes(line: str, folder: str) -> float:
    environment = os.environ | {"MLFLOW_TRACKING_URI": "sqlite:///mlflow.db"}
    command = [sys.executable, "-m", "glyphline", *shlex.split(line)]
    process = subprocess.Popen(command, cwd=folder, env=environment, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"`glyphline {line}` failed.")
    return usage.ru_maxrss * _BYTES_PER_UNIT / 1e6


def stored_megabytes(records: Path) -> float:
    return sum(path.stat().st_size for path in records.rglob("*.tfrecord")) / 1e6


def with_records(count: int, folder: str) -> Iterator[tuple[float, ...]]:
    fixed = f"steps={10 * count // _BATCH} batch_size={_BATCH} size=small augment=1 validations=2"
    training = "".join(f" -S train.{setting}" for setting in fixed.split())
    peak_megabytes("prepare --out raw", folder)
    for records in count, 10 * count:
        counts = f"enabled=true train_count={records} val_count={records // 10} test_count=1"
        composing = "".join(f" -S convert.compose.{setting}" for setting in counts.split())
        peak_megabytes(f"convert raw --out records{composing}", folder)
        peak = peak_megabytes(f"train records{training}", folder)
        yield records, stored_megabytes(Path(folder, "records")), peak


def with_unlabelled(count: int, folder: str, ppocr: Path | None) -> Iterator[tuple[float, ...]]:
    start = f"-S train.distill=true -S train.start_from={shlex.quote(str(ppocr))}" if ppocr else ""
    render = "prepare -S prepare.dataset=rendered -S prepare.rendered.count"
    peak_megabytes(f"{render}=100 -S prepare.rendered.seed=1 --out raw", folder)
    for images in count, 10 * count:
        peak_megabytes(f"{render}={images} --out more", folder)
        converting = f"convert raw --out records -S convert.unlabelled=more {start}"
        training = f"train records -S train.steps={10 * count // _BATCH} {start}"
        peaks = peak_megabytes(converting, folder), peak_megabytes(training, folder)
        yield images, stored_megabytes(Path(folder, "records")), *peaks


def main(
    count: Annotated[int, typer.Option(min=100, help="Images of the smaller set.")] = 10_000,
    unlabelled: Annotated[bool, typer.Option(help="Vary the unlabelled images.")] = False,
    ppocr: Annotated[Path | None, typer.Option(resolve_path=True, help="Their teacher.")] = None,
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        if unlabelled or ppocr:
            titles = ["Unlabelled images", "On disk, MB", "`convert`, MB", "`train`, MB"]
            few, many = with_unlabelled(count, folder, ppocr)
        else:
            titles = ["Training records", "On disk, MB", "Peak memory, MB"]
            few, many = with_records(count, folder)
    ratios = [f"{more / less:.2f}" for less, more in zip(few[1:], many[1:], strict=True)]
    cells = ([f"{value:,.0f}" for value in row] for row in (few, many))
    for row in titles, ["---"] * len(titles), *cells, ["As a ratio", *ratios]:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    typer.run(main)
