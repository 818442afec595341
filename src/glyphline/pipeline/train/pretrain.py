"""Training the built-in base on rendered lines. `make base` runs this."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import typer
from numpy.typing import NDArray
from PIL import Image

from glyphline.core.progress import progress
from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.ctc.alphabet import Alphabet
from glyphline.ctc.loss import LossOptions
from glyphline.images.decoding import Pixels, to_pixels
from glyphline.model.base import FILE, Base
from glyphline.model.network import build_base_network, in_mixed_precision
from glyphline.model.shapes import BASE_FRAME_WIDTH, BASE_HEIGHT
from glyphline.pipeline.train import flat_start
from glyphline.pipeline.train.muon import Muon
from glyphline.pipeline.train.schedule import Rates, Schedule
from glyphline.render.renderer import Renderer
from glyphline.render.texts import PRINTABLE, everyday_text

_BATCH, _RATE, _WEIGHT_DECAY, _FLAT_START = 64, 0.0035, 0.07, 100
_WIDTHS = 24, 32, 40, 48, 60, 72, 84, 100, 116, 136, 160, 192, 232, 280
_LONGEST_WORD = 9
_REMEMBERED, _REPEATS = 100_000, 2
_STEPS_PER_SAVE = 1000


def pretrain(
    fonts: Path, words: Path, out: Path = FILE, steps: int = 28_000, seed: int = 0
) -> None:
    """Train the base on lines in the FONTS of a folder, and the WORDS of a file among others."""
    keras.utils.set_random_seed(seed)
    alphabet, schedule = Alphabet(PRINTABLE), Schedule.of(steps, _RATE, _FLAT_START)
    ema_model = build_base_network(BASE_HEIGHT, 1, alphabet.class_count)
    network = in_mixed_precision(ema_model, "bfloat16")
    optimizer = Muon(weight_decay=_WEIGHT_DECAY)
    optimizer.build(network.trainable_variables)

    def learn(images: tf.Tensor, labels: tf.Tensor, rates: tf.Tensor) -> tf.Tensor:
        rate = Rates(*tf.unstack(rates))
        with tf.GradientTape() as tape:
            logits = network(images, training=True)  # [batch, frames, classes]
        frames = tf.fill([_BATCH], tf.shape(logits)[1])
        losses, slope = flat_start.losses_and_gradient(
            tf.sparse.from_dense(labels), logits, frames, rate.alignment_scale, LossOptions()
        )
        gradients = tape.gradient(logits, network.trainable_variables, slope / _BATCH)
        optimizer.learning_rate = rate.learning
        optimizer.apply(gradients, network.trainable_variables)
        for mean, latest in zip(ema_model.weights, network.weights, strict=True):
            mean.assign_add((latest - mean) * rate.ema)
        return tf.reduce_mean(losses)

    shapes = [_BATCH, BASE_HEIGHT, None, 1], [_BATCH, None], [len(Rates._fields)]
    inputs = list(map(tf.TensorSpec, shapes, (tf.uint8, tf.int32, tf.float32)))
    step = tf.function(learn, input_signature=inputs, autograph=False)

    listed = words.read_text(encoding="utf-8").split()
    plain = [w for w in listed if w.isascii() and w.isalpha() and len(w) <= _LONGEST_WORD]
    batches, losses = _batches(Renderer([fonts]), plain, alphabet, random.Random(seed)), []
    with progress("pretraining", steps) as update:
        for done in range(1, steps + 1):
            losses.append(float(step(*next(batches), np.array(schedule.at(done), np.float32))))
            update(done, f"loss {np.mean(losses[-200:]):.3f}")
            if done % _STEPS_PER_SAVE == 0 or done == steps:
                Base(alphabet.symbols, ema_model.get_weights()).save(out)


def _batches(
    renderer: Renderer, words: Sequence[str], alphabet: Alphabet, rng: random.Random
) -> Iterator[tuple[Pixels, NDArray[np.int32]]]:
    """Images [batch, height, width, 1] at one of a few widths, and their padded labels."""
    waiting: dict[int, list[tuple[Image.Image, str]]] = defaultdict(list)
    for text, image in _lines(renderer, words, rng):
        roomy = (width for width in _WIDTHS if width >= 2 * len(text) * BASE_FRAME_WIDTH)
        wanted = image.width * rng.uniform(0.87, 1.13)
        width = min(roomy, key=lambda width: abs(width - wanted))
        box = rng.random(), rng.random(), image.width - rng.random(), BASE_HEIGHT - rng.random()
        waiting[width].append((image.resize((width, BASE_HEIGHT), box=box), text))
        if len(waiting[width]) == _BATCH:
            images, texts = zip(*waiting.pop(width), strict=True)
            labels = np.zeros((_BATCH, max(map(len, texts))), np.int32)
            for row, text in zip(labels, texts, strict=True):
                row[: len(text)] = alphabet.encode(text)
            yield np.stack(list(map(to_pixels, images))), labels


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
