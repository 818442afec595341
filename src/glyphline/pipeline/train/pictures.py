"""Two pictures of a training: what augmentation does, and how the readings come along."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from PIL import Image

from glyphline.core.quiet_tensorflow import tf
from glyphline.images.decoding import Pixels
from glyphline.images.grid import QUIET, RIGHT, WRONG, Caption, Cell, draw_grid, shown
from glyphline.pipeline.train.augment import augment
from glyphline.pipeline.train.validation import KEPT, Validation

AUGMENTATIONS_FILE = "augmentations.png"
READINGS_FILE = "readings-over-time.png"

_SHOWN, _VARIANTS = 6, 4
_MAX_ROWS = 14


class Example(NamedTuple):
    text: str
    pixels: Pixels


def first_examples(validation: tf.data.Dataset) -> list[Example]:
    """Those whose readings a `Validation` keeps."""

    def each() -> Iterator[Example]:
        for batch in validation:
            fields = batch.texts.numpy(), batch.images.numpy(), batch.widths.numpy()
            for text, image, width in zip(*fields, strict=True):
                yield Example(text.decode(), image[:, :width])

    return list(islice(each(), KEPT))


def draw_augmentations(examples: Sequence[Example], strength: float, camera: bool) -> Image.Image:
    cells: list[Cell] = []
    for row, (_, pixels) in enumerate(examples[:_SHOWN]):
        variants = np.stack([pixels] * _VARIANTS)
        if strength:
            seed = tf.constant([0, row])
            variants = augment(tf.constant(variants), seed, strength, camera).numpy()
        cells += map(Cell, [pixels, *variants])
    title = f"Each image as stored, then distorted as in training (train.augment={strength:g})"
    return draw_grid(cells, title, columns=1 + _VARIANTS)


def draw_readings(
    examples: Sequence[Example], history: Sequence[tuple[int, Validation]]
) -> Image.Image:
    # Most changes come early, so the rows lie closer there.
    places = np.geomspace(1, len(history), _MAX_ROWS).round().astype(int) - 1
    rows = history if len(history) <= _MAX_ROWS else [history[at] for at in np.unique(places)]
    variety = [len({result.first[at] for _, result in rows}) for at in range(len(examples))]
    steps = (Caption(f"{step:<6} {result.score.accuracy:>4.0%}", QUIET) for step, result in rows)
    cells = [Cell(None, [Caption("label"), *steps])]
    for at in sorted(range(len(examples)), key=lambda at: -variety[at])[:_SHOWN]:
        captions = [
            Caption(shown(reading, False), RIGHT)
            if reading == label
            else Caption(f"{shown(reading, False)}✗", WRONG)
            for label, reading in (result.first[at] for _, result in rows)
        ]
        cells.append(
            Cell(examples[at].pixels, [Caption(shown(examples[at].text, False)), *captions])
        )
    title = "Validation images whose readings changed most, by step (with the accuracy on all)"
    return draw_grid(cells, title, columns=len(cells))
