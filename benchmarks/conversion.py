"""How `convert` scales, and how it compares with a plain loop: `python benchmarks/conversion.py`.

Each measurement is a fresh process. The contenders take turns, and the medians are reported.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NamedTuple

import psutil
import typer

from glyphline.core.progress import tracked
from glyphline.pipeline.prepare.captchas import CaptchaSettings, write_captchas

# Each script prints the seconds that it took after its imports.
_GLYPHLINE = """
import sys, time
from glyphline import convert
started = time.perf_counter()
convert(sys.argv[1], sys.argv[2], height=32)
print(time.perf_counter() - started)
"""
# The check looks at as many samples of any source, and is too short to see in a whole run's noise.
_CHECK = """
import pathlib, sys, time
from glyphline.pipeline.convert.labels import labelled
from glyphline.pipeline.convert.settings import ConvertSettings
from glyphline.sources.detect import open_source
from glyphline.sources.entry import OpenFiles
settings = ConvertSettings(source=pathlib.Path(sys.argv[1]))
source = open_source(settings.source, settings, OpenFiles())
started = time.perf_counter()
labelled(source, settings)
print(time.perf_counter() - started)
"""
_PLAIN_LOOP = """
import pathlib, sys, time
import tensorflow as tf
from PIL import Image
started = time.perf_counter()
with tf.io.TFRecordWriter(sys.argv[2]) as writer:
    for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
        with Image.open(path) as image:
            width = round(image.width * 32 / image.height)
            pixels = image.convert("L").resize((width, 32), Image.Resampling.BILINEAR).tobytes()
        example = tf.train.Example()
        features = example.features.feature
        features["key"].bytes_list.value.append(path.name.encode())
        features["text"].bytes_list.value.append(path.stem.rpartition("_")[0].encode())
        features["image"].bytes_list.value.append(pixels)
        for name, size in ("height", 32), ("width", width), ("channels", 1):
            features[name].int64_list.value.append(size)
        writer.write(example.SerializeToString())
print(time.perf_counter() - started)
"""


class Run(NamedTuple):
    seconds: float
    seconds_after_imports: float
    megabytes: float  # the peak resident memory of each process, added up


def measure(script: str, source: Path) -> Run:
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as messages:
        command = [sys.executable, "-c", script, str(source), f"{scratch}/out"]
        peaks: dict[int, int] = {}
        started = time.perf_counter()
        process = psutil.Popen(command, stdout=subprocess.PIPE, stderr=messages)
        while process.poll() is None:
            with suppress(psutil.Error):
                for one in process, *process.children(recursive=True):
                    peaks[one.pid] = max(peaks.get(one.pid, 0), one.memory_info().rss)
            with suppress(psutil.TimeoutExpired):
                process.wait(0.25)
        seconds = time.perf_counter() - started
        if not (printed := process.stdout.read()):
            messages.seek(0)
            sys.exit(messages.read().decode())
        return Run(seconds, float(printed), sum(peaks.values()) / 1e6)


def main(
    count: Annotated[int, typer.Option(min=10, help="Images in the smaller folder.")] = 4000,
    repeats: Annotated[int, typer.Option(min=1)] = 3,
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        small, large = Path(scratch, "small"), Path(scratch, "large")
        small.mkdir()
        large.mkdir()
        write_captchas(large, CaptchaSettings(count=10 * count))
        for path in sorted(large.iterdir())[::10]:
            (small / path.name).hardlink_to(path)
        contenders = {
            f"glyphline, {count:,} images": (_GLYPHLINE, small),
            f"glyphline, {10 * count:,} images": (_GLYPHLINE, large),
            f"plain loop, {10 * count:,} images": (_PLAIN_LOOP, large),
            "the check of labels alone": (_CHECK, small),
        }
        runs: dict[str, list[Run]] = {name: [] for name in contenders}
        for name in tracked(list(contenders) * repeats, "measuring", len(contenders) * repeats):
            runs[name].append(measure(*contenders[name]))

    medians = [Run(*map(statistics.median, zip(*one, strict=True))) for one in runs.values()]
    few, many, plain, check = medians
    print("| | Seconds | Without imports | Peak MB |\n|---|---|---|---|")
    for name, run in zip(runs, medians, strict=True):
        print(f"| {name} | {run[0]:.1f} | {run[1]:.1f} | {run[2]:.0f} |")
    pairs = {
        "10 times the images": (many, few),
        "plain loop": (plain, many),
        "the check": (check, many),
    }
    for name, (above, below) in pairs.items():
        ratios = " | ".join(f"{a / b:.2f}" for a, b in zip(above, below, strict=True))
        print(f"| ratio: {name} | {ratios} |")


if __name__ == "__main__":
    typer.run(main)
