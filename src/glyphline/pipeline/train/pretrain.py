"""Training the built-in base on rendered lines. `make base` runs this."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import typer
from PIL import Image

from glyphline.core.quiet_tensorflow import tf
from glyphline.ctc.alphabet import Alphabet
from glyphline.ctc.loss import LossOptions
from glyphline.images.decoding import to_pixels
from glyphline.model.base import FILE, Base
from glyphline.model.network import build_base_network
from glyphline.model.shapes import BASE_FRAME_WIDTH, BASE_HEIGHT
from glyphline.pipeline.train.ctc_model import CtcModel
from glyphline.pipeline.train.fit import Batches, TrainState, fit
from glyphline.pipeline.train.hardware import Hardware
from glyphline.pipeline.train.input_pipeline import TensorBatch
from glyphline.pipeline.train.plan import Plan
from glyphline.pipeline.train.settings import DEFAULT_FLAT_START
from glyphline.pipeline.train.trainer import Trainer
from glyphline.render.renderer import Renderer
from glyphline.render.texts import PRINTABLE, everyday_text

_BATCH = 64
_WIDTHS = 24, 32, 40, 48, 60, 72, 84, 100, 116, 136, 160, 192, 232, 280
_LONGEST_WORD = 9
_REMEMBERED, _REPEATS = 100_000, 2
_STEPS_PER_SAVE = 1000


def pretrain(
    fonts: Path, words: Path, out: Path = FILE, steps: int = 28_000, seed: int = 0
) -> None:
    """Train the base on lines in the FONTS of a folder, and the WORDS of a file among others."""
    alphabet, listed = Alphabet(PRINTABLE), words.read_text(encoding="utf-8").split()
    plain = [w for w in listed if w.isascii() and w.isalpha() and len(w) <= _LONGEST_WORD]
    hardware = Hardware("auto")
    size = _BATCH // hardware.replicas
    batches = _batches(Renderer([fonts]), plain, alphabet, size, random.Random(seed))
    network = partial(build_base_network, BASE_HEIGHT, 1, alphabet.class_count)
    model = CtcModel(network, alphabet.symbols, BASE_FRAME_WIDTH, LossOptions())
    plan = Plan(
        steps=steps,
        batch_size=size * hardware.replicas,
        learning_rate=0.0035,
        weight_decay=0.07,
        seed=seed,
        flat_start=DEFAULT_FLAT_START,
        mixed_precision=True,
        half_dtype="bfloat16",
    )

    def save(state: TrainState, trainer: Trainer) -> None:
        if state.steps % _STEPS_PER_SAVE == 0 or state.steps == steps:
            Base(alphabet.symbols, trainer.ema_model.get_weights()).save(out)

    fit(model, Batches(lambda _: batches), plan, hardware, callbacks=[save], title="pretraining")


def _batches(
    renderer: Renderer, words: Sequence[str], alphabet: Alphabet, size: int, rng: random.Random
) -> Iterator[TensorBatch]:
    """Each at one of a few widths."""
    waiting: dict[int, list[tuple[Image.Image, str]]] = defaultdict(list)
    for text, image in _lines(renderer, words, rng):
        roomy = (width for width in _WIDTHS if width >= 2 * len(text) * BASE_FRAME_WIDTH)
        wanted = image.width * rng.uniform(0.87, 1.13)
        width = min(roomy, key=lambda width: abs(width - wanted))
        box = rng.random(), rng.random(), image.width - rng.random(), BASE_HEIGHT - rng.random()
        waiting[width].append((image.resize((width, BASE_HEIGHT), box=box), text))
        if len(waiting[width]) == size:
            images, texts = zip(*waiting.pop(width), strict=True)
            labels = tf.ragged.constant([list(alphabet.encode(text)) for text in texts], tf.int32)
            yield TensorBatch(
                images=tf.constant(np.stack(list(map(to_pixels, images)))),
                widths=tf.fill([size], width),
                labels=labels.to_sparse(),
                texts=tf.constant(texts),
                keys=tf.fill([size], ""),
            )


def _lines(
    renderer: Renderer, words: Sequence[str], rng: random.Random
) -> Iterator[tuple[str, Image.Image]]:
    """Drawing a line costs nearly as much as learning from it, so each comes a few times."""
    recent: list[tuple[str, Image.Image]] = []
    while True:
        text = everyday_text(rng, words)
        yield (line := (text, renderer.draw(text, rng, BASE_HEIGHT, 1)))
        recent.append(line)
        if len(recent) > _REMEMBERED:
            recent[rng.randrange(_REMEMBERED)] = recent.pop()
        yield from rng.choices(recent, k=_REPEATS)


if __name__ == "__main__":
    typer.run(pretrain)
