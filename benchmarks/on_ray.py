"""What `--ray local` costs, and the driver's memory: `python benchmarks/on_ray.py MODEL`.

The images are small captchas, in folders of a thousand. Most are links to the first thousand.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import psutil
import typer
from photos import print_table

from glyphline.pipeline.prepare.captchas import CaptchaSettings, write_captchas

_DISTINCT = 1000


def measure(*arguments: object) -> tuple[float, float]:
    """The seconds, and the peak resident megabytes of the command's own process."""
    line = [sys.executable, "-m", "glyphline", *map(str, arguments)]
    started, peak, quiet = time.perf_counter(), 0, subprocess.DEVNULL
    process = psutil.Popen(line, stdout=quiet, stderr=quiet)
    while process.poll() is None:
        with suppress(psutil.Error):
            memory = process.memory_info()
            # Less what it maps of Ray's object store, which is Ray's own and of a fixed size.
            peak = max(peak, memory.rss - memory.shared)
            process.wait(0.1)
    assert process.returncode == 0, line
    return time.perf_counter() - started, peak / 1e6


def main(
    model: Annotated[Path, typer.Argument(exists=True)],
    count: Annotated[int, typer.Option(min=_DISTINCT, help="Images in the smaller set.")] = 40_000,
) -> None:
    table = [
        ["", f"{count:,}, no Ray", f"{count:,}", f"{10 * count:,}", "Memory ratio"],
        ["---"] * 5,
    ]
    with tempfile.TemporaryDirectory() as scratch:
        (first := Path(scratch, "first")).mkdir()
        write_captchas(first, CaptchaSettings(count=_DISTINCT))
        small, large = Path(scratch, "small"), Path(scratch, "large")
        for folder, size in (small, count), (large, 10 * count):
            for part in range(size // _DISTINCT):
                (inner := folder / f"part-{part}").mkdir(parents=True)
                for image in first.iterdir():
                    (inner / image.name).hardlink_to(image)
        commands = {
            "`convert`": ["convert", "--out", Path(scratch, "records"), "-S", "convert.height=32"],
            "`predict`": ["predict", model],
        }
        for name, command in commands.items():
            runs = [measure(*command, small)]
            runs += [measure(*command, folder, "--ray", "local") for folder in (small, large)]
            cells = (f"{seconds:.0f} s, {megabytes:.0f} MB" for seconds, megabytes in runs)
            table.append([name, *cells, f"{runs[2][1] / runs[1][1]:.2f}"])
    print_table(table)


if __name__ == "__main__":
    typer.run(main)
