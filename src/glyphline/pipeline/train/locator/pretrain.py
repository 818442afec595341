"""Training the built-in locator on rendered scenes. `make locator` runs this."""

import io
import math
import random
from pathlib import Path

import numpy as np
import typer
from numpy.typing import NDArray

from glyphline.core.progress import tracked
from glyphline.core.quiet_tensorflow import tf
from glyphline.images.decoding import Pixels
from glyphline.images.pyramid import Pyramid
from glyphline.model.base import LOCATOR_FILE, save_weights
from glyphline.pipeline.train.fit import Batches, fit
from glyphline.pipeline.train.hardware import Hardware
from glyphline.pipeline.train.locator.model import (
    BATCH_SIZE,
    SCENES_PER_BATCH,
    LocatorModel,
    WindowBatch,
    drawn_windows,
)
from glyphline.pipeline.train.locator.windows import Scene, Windows
from glyphline.pipeline.train.plan import Plan
from glyphline.render.renderer import Renderer
from glyphline.render.scenes import scene

_STEPS_PER_SCENE = 10
_ANGLES = (
    [0.0] * 30 + np.linspace(-0.6, 0.6, 30).tolist() + np.linspace(-math.pi, math.pi, 60).tolist()
)


def pretrain(out: Path = LOCATOR_FILE, steps: int = 10_000, seed: int = 0) -> None:
    """Train the locator to find any line of text, at any angle."""
    rng, renderer, rendered = random.Random(seed), Renderer(), []
    count = -(-steps // _STEPS_PER_SCENE)
    for _ in tracked(range(count), "rendering", count):
        image, boxes = scene(renderer, rng)
        image.save(file := io.BytesIO(), "JPEG", quality=rng.randint(40, 95))
        rendered.append((file.getvalue(), boxes))

    def batch(step: np.int64) -> tuple[Pixels, NDArray[np.float32]]:
        rng = random.Random(f"{seed} {step}")
        chosen = rng.choices(rendered, k=SCENES_PER_BATCH)
        scenes = [Scene(Pyramid(content), boxes) for content, boxes in chosen]
        return drawn_windows(Windows(_ANGLES), scenes, rng)

    batches = tf.data.Dataset.counter().map(
        lambda step: WindowBatch.of(*tf.numpy_function(batch, [step], [tf.uint8, tf.float32]))
    )
    hardware = Hardware("auto")
    plan = Plan(
        steps=steps,
        batch_size=BATCH_SIZE * hardware.replicas,
        learning_rate=0.005,
        weight_decay=0.05,
        seed=seed,
    )
    fitted = fit(
        LocatorModel(), Batches(lambda _: batches.prefetch(4)), plan, hardware, title="pretraining"
    )
    save_weights(out, fitted.network.get_weights())


if __name__ == "__main__":
    typer.run(pretrain)
