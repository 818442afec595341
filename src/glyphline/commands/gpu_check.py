"""`make gpu-check`: whether training works on this machine's GPU, as a report for a bug."""

import csv
import logging
import os
import platform
import random
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from importlib.metadata import distributions
from pathlib import Path

import numpy as np

from glyphline.core.quiet_tensorflow import tf
from glyphline.ctc.loss import ctc_loss
from glyphline.model.trained import HISTORY_FILE
from glyphline.pipeline.convert.api import convert
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.pipeline.train.train import train
from glyphline.render.renderer import Renderer

Outcome = tuple[bool, str]

_TOLERANCE = 2e-3
# The longest label, and the spread of the logits.
_CASES = {"mixed widths": (8, 1), "large logits": (8, 60), "labels of 300": (300, 1)}


def check() -> bool:
    if not (gpus := tf.config.list_physical_devices("GPU")):
        two = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], two)
    print(*_machine(gpus), sep="\n")
    checks: dict[str, Callable[[], Outcome]] = {
        f"Loss and gradient, {name}": partial(_compared, "GPU:0" if gpus else "CPU:1", *case)
        for name, case in _CASES.items()
    }
    for half in False, True:
        checks[f"Training in float{16 if half else 32}"] = partial(_trained, bool(gpus), half)
    failures = 0
    for name, run in checks.items():
        try:
            passed, found = run()
        except Exception as error:  # whatever it is, it belongs in the report
            passed, found = False, f"{type(error).__name__}: {str(error)[-600:]}"
        print(f"{'ok' if passed else 'FAILED':<7}{name}: {found}", flush=True)
        failures += not passed
    verdict = f"{failures} check(s) failed." if failures else "Every check passed."
    print(verdict if gpus else f"{verdict} No GPU was found, so this says nothing of one.")
    return not failures


def _machine(gpus: list[tf.config.PhysicalDevice]) -> Iterator[str]:
    yield f"Python {platform.python_version()} on {platform.platform()}"
    packages = {(each.name, each.version) for each in distributions()}
    wanted = "glyphline", "tensorflow", "keras", "nvidia-cudnn", "nvidia-cuda-runtime"
    yield ", ".join(
        " ".join(package) for package in sorted(packages) if package[0].startswith(wanted)
    )
    for gpu in gpus:
        yield f"{gpu.name}: {tf.config.experimental.get_device_details(gpu)}"
    if not gpus:
        yield "TensorFlow found no GPU. A second logical CPU device stands in."


def _compared(device: str, longest: int, spread: float) -> Outcome:
    rng = np.random.default_rng(0)
    labels = [rng.integers(1, 12, length).tolist() for length in (longest, 1, 3, 5)]
    frames = [3 * longest, 4, 17, 11]
    logits, results = rng.normal(0, spread, (frames[0], 4, 12)).astype(np.float32), []
    for place in "CPU:0", device:
        with tf.device(place), tf.GradientTape() as tape:
            tape.watch(scores := tf.identity(logits))
            losses = ctc_loss(labels, scores, frames)
        results.append((losses.numpy(), tape.gradient(losses, scores).numpy()))
    (expected, expected_gradient), (found, gradient) = results
    gaps = np.abs(found / expected - 1).max(), np.abs(gradient - expected_gradient).max()
    # The CPU's float32 sums lose a little with each frame.
    passed = bool(np.max(gaps) <= _TOLERANCE * max(1, frames[0] / 100))
    return passed, f"{device} is within {gaps[0]:.1e} and {gaps[1]:.1e} of CPU:0"


def _trained(gpu: bool, half: bool) -> Outcome:
    rng, renderer = random.Random(0), Renderer([], ["printed"])
    texts = [str(rng.randrange(10 ** rng.randint(1, 5))) for _ in range(300)]
    if not Path("records").exists():
        rows = [(renderer.draw(text, rng, 16, 1), text) for text in texts]
        convert(rows, "records", None, height=16, check_labels=False)
    settings = TrainSettings(
        device="gpu" if gpu else "cpu",
        mixed_precision=half,
        start_from=Path("scratch"),
        size="small",
        steps=300 if gpu else 30,  # a CPU is slow in float16
        batch_size=None if gpu else 4,
        validations=6,
        must_learn=False,
    )
    started = time.perf_counter()
    train(Path("records"), Path("keras"), settings)
    with Path("keras", HISTORY_FILE).open() as file:
        first, *_, last = (float(row["val_loss"]) for row in csv.DictReader(file))
    seconds = time.perf_counter() - started
    return last < first, f"validation loss from {first:.2f} to {last:.2f}, in {seconds:.0f} s"


if __name__ == "__main__":
    os.environ.pop("MLFLOW_TRACKING_URI", None)  # these runs belong in no team's store
    for name in "glyphline.ctc", "glyphline.pipeline.train.run_logger":
        logging.getLogger(name).addHandler(handler := logging.StreamHandler(sys.stdout))
        handler.setLevel(logging.WARNING)
    logging.getLogger("glyphline").addHandler(logging.NullHandler())
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        passed = check()
    sys.exit(not passed)
