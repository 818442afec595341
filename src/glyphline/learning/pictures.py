"""Two pictures of a training: what augmentation does, and how the readings come along."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from glyphline.fonts import drawable, fitting_size, write
from glyphline.images import Pixels, to_image
from glyphline.learning.augment import augment
from glyphline.learning.validation import KEPT, Validation
from glyphline.quiet_tensorflow import tf

AUGMENTATIONS_FILE = "augmentations.png"
READINGS_FILE = "readings-over-time.png"

_SHOWN, _VARIANTS = 6, 4
_MOST_ROWS = 14
_PAGE_WIDTH, _GAP, _IMAGE_HEIGHT, _LINE, _TEXT_SIZE, _SIDE = 1000, 14, 56, 26, 16, 150
_PAPER, _INK, _QUIET, _RIGHT, _WRONG = "#ffffff", "#111111", "#555555", "#15603a", "#b3261e"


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


def draw_augmentations(examples: Sequence[Example], strength: float) -> Image.Image:
    title = f"Each image as stored, then distorted as in training (train.augment={strength:g})"
    pitch = (_PAGE_WIDTH - _GAP) // (_VARIANTS + 1)
    examples = examples[:_SHOWN]
    page, _ = _page(title, len(examples) * (_IMAGE_HEIGHT + _GAP))
    for row, (_, pixels) in enumerate(examples):
        variants = np.stack([pixels] * _VARIANTS)
        if strength:
            variants = augment(tf.constant(variants), tf.constant([0, row]), strength).numpy()
        for column, variant in enumerate([pixels, *variants]):
            corner = _GAP + column * pitch, 2 * _LINE + row * (_IMAGE_HEIGHT + _GAP)
            _paste(page, variant, corner, pitch - _GAP)
    return page


def draw_readings(
    examples: Sequence[Example], history: Sequence[tuple[int, Validation]]
) -> Image.Image:
    # Most changes come early, so the rows lie closer there.
    places = np.geomspace(1, len(history), _MOST_ROWS).round().astype(int) - 1
    rows = history if len(history) <= _MOST_ROWS else [history[at] for at in np.unique(places)]
    variety = [len({result.first[at] for _, result in rows}) for at in range(len(examples))]
    shown = sorted(range(len(examples)), key=lambda at: -variety[at])[:_SHOWN]
    pitch, top = (_PAGE_WIDTH - _SIDE) // len(shown), 2 * _LINE + _IMAGE_HEIGHT
    title = "Validation images whose readings changed most, by step (with the accuracy on all)"
    page, pen = _page(title, _IMAGE_HEIGHT + (len(rows) + 1) * _LINE + _GAP)

    def cell(text: str, column: int, row: int, colour: str) -> None:
        text = drawable(text.replace(" ", "\u2423"))
        size = fitting_size(text, pitch - _GAP, _TEXT_SIZE)
        cut = text[: int((pitch - _GAP) / 0.6 / size)]
        write(pen, cut, (_SIDE + column * pitch, top + row * _LINE), size, colour)

    write(pen, "label", (_GAP, top + _LINE), _TEXT_SIZE, _INK)
    for column, (text, pixels) in enumerate(examples[at] for at in shown):
        _paste(page, pixels, (_SIDE + column * pitch, 2 * _LINE), pitch - _GAP)
        cell(text, column, 1, _INK)
    for row, (step, result) in enumerate(rows, start=2):
        side = f"{step:<6} {result.score.accuracy:>4.0%}"
        write(pen, side, (_GAP, top + row * _LINE), _TEXT_SIZE, _QUIET)
        for column, (label, reading) in enumerate(result.first[at] for at in shown):
            right = reading == label
            cell(f"{reading}{'' if right else '✗'}", column, row, _RIGHT if right else _WRONG)
    return page


def _page(title: str, height: int) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    page = Image.new("RGB", (_PAGE_WIDTH, 2 * _LINE + height), _PAPER)
    pen = ImageDraw.Draw(page)
    write(pen, title, (_GAP, _LINE + 4), _TEXT_SIZE, _QUIET)
    return page, pen


def _paste(page: Image.Image, pixels: Pixels, corner: tuple[int, int], room: int) -> None:
    image = to_image(pixels)
    zoom = min(room / image.width, _IMAGE_HEIGHT / image.height)
    size = max(1, round(image.width * zoom)), max(1, round(image.height * zoom))
    page.paste(image.resize(size, Image.Resampling.BILINEAR), corner)
