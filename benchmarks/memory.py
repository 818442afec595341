"""Peak memory of `train` with ten times the records: `python benchmarks/memory.py`.

Each training is a fresh process, and has the steps to read the larger set once through.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

_BATCH = 32
_BYTES_PER_UNIT = 1 if sys.platform == "darwin" else 1024  # of ru_maxrss


def peak_megabytes(line: str, folder: str) -> float:
    environment = os.environ | {"MLFLOW_TRACKING_URI": "sqlite:///mlflow.db"}
    command = [sys.executable, "-m", "glyphline", *line.split()]
    process = subprocess.Popen(command, cwd=folder, env=environment, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"`glyphline {line}` failed.")
    return usage.ru_maxrss * _BYTES_PER_UNIT / 1e6


def main(
    count: Annotated[int, typer.Option(min=100, help="Training records of the smaller.")] = 10_000,
) -> None:
    rows = []
    fixed = f"steps={10 * count // _BATCH} batch_size={_BATCH} size=small augment=1 validations=2"
    training = "".join(f" -S train.{setting}" for setting in fixed.split())
    with tempfile.TemporaryDirectory() as folder:
        peak_megabytes("prepare --out raw", folder)
        for records in count, 10 * count:
            counts = f"enabled=true train_count={records} val_count={records // 10} test_count=1"
            composing = "".join(f" -S convert.compose.{setting}" for setting in counts.split())
            peak_megabytes(f"convert raw --out records{composing}", folder)
            stored = sum(path.stat().st_size for path in Path(folder).glob("records/*.tfrecord"))
            rows.append((records, stored / 1e6, peak_megabytes(f"train records{training}", folder)))

    print("| Training records | On disk, MB | Peak memory, MB |\n|---|---|---|")
    for records, on_disk, peak in rows:
        print(f"| {records:,} | {on_disk:,.0f} | {peak:,.0f} |")
    few, many = rows
    print(f"| As a ratio | {many[1] / few[1]:.1f} | {many[2] / few[2]:.2f} |")


if __name__ == "__main__":
    typer.run(main)
