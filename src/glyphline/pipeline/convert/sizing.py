"""Choosing the records' height and colour, from some of the source's images."""

import statistics
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from glyphline.core.starts import RECOGNISER_HEIGHT, start_kind
from glyphline.images.decoding import USUAL_HEIGHT
from glyphline.images.preprocessing import (
    DETAILED_HEIGHT,
    FEW_ROWS,
    PLAIN,
    Preprocessing,
    text_rows,
)
from glyphline.model.trained import TrainedModel
from glyphline.model_info import ModelInfo
from glyphline.pipeline.convert.decoding import decoded_images
from glyphline.pipeline.convert.settings import ConvertSettings
from glyphline.sources.source import Sample

_MIN_HEIGHT = 4
_NARROW = 20  # pixels of width for each character, at the usual height
_SHORT = 4  # heights: a longer line costs too much to train on in detail
_THUMBNAIL = (256, 64)
_NOT_IN_GREY = 0.1  # of an image's variation: low, as needless colour costs little
_FAINT_IN_GREY = 0.25  # of an image's variation
_SOME_IMAGES = 0.1


class Sizing(NamedTuple):
    height: int
    color: bool
    reasons: dict[str, str]  # by parameter, for those that were chosen and not given


class _Look(NamedTuple):
    text: str
    height: int
    aspect: float
    text_rows: int
    needs_color: bool


def sizing_for(
    samples: Sequence[Sample],
    settings: ConvertSettings,
    start_from: Path | None,
    composing: bool,
    preprocessing: Preprocessing,
) -> Sizing:
    """What an earlier model takes or the images need, where the user has not said otherwise."""
    height, color = settings.height, False if composing else settings.color
    if info := earlier_model(start_from):
        return _as_the_model_takes(info.height, info.channels == 3, height, color)
    if start_kind(start_from) == "recogniser":
        return _as_the_model_takes(RECOGNISER_HEIGHT, True, height, color)
    if composing:
        return Sizing(height or USUAL_HEIGHT, False, {})
    return choose_sizing(samples, height, color, start_kind(start_from) == "builtin", preprocessing)


def earlier_model(start_from: Path | None) -> ModelInfo | None:
    """A start that is still missing when `train` runs is for that to refuse."""
    if start_from and ((folder := start_from.expanduser()) / TrainedModel.FILE).is_file():
        return TrainedModel.load(folder).info
    return None


def _as_the_model_takes(
    own_height: int, own_color: bool, height: int | None, color: bool | None
) -> Sizing:
    unset = [name for name, value in (("height", height), ("color", color)) if value is None]
    reasons = {f"convert.{name}": "the model in train.start_from takes that" for name in unset}
    return Sizing(height or own_height, own_color if color is None else color, reasons)


def choose_sizing(
    samples: Sequence[Sample],
    height: int | None,
    color: bool | None,
    for_base: bool = False,
    preprocessing: Preprocessing = PLAIN,
) -> Sizing:
    reasons = {}
    looks = _looks(samples, preprocessing) if height is None or color is None else []
    if height is None:
        height, reasons["convert.height"] = _height(looks, for_base)
    if color is None:
        needy = sum(look.needs_color for look in looks)
        color = needy > _SOME_IMAGES * len(looks)
        reasons["convert.color"] = f"grey would lose detail in {needy} of {len(looks)} images"
        if not needy:
            reasons["convert.color"] = "grey loses little of the images"
    return Sizing(height, color, reasons)


def _looks(samples: Sequence[Sample], preprocessing: Preprocessing) -> list[_Look]:
    looks = []
    for sample, whole in decoded_images(samples, preprocessing.bit_depth):
        image = preprocessing.as_line(whole)
        aspect, rows = image.width / image.height, text_rows(image)
        looks.append(_Look(sample.text, image.height, aspect, rows, _needs_color(image)))
    return looks


def _height(looks: Sequence[_Look], for_base: bool) -> tuple[int, str]:
    if not looks:
        return USUAL_HEIGHT, "the usual height"
    own = statistics.median_low(look.height for look in looks)
    rows = statistics.median_low(look.text_rows for look in looks)
    if for_base and (own <= USUAL_HEIGHT or rows >= FEW_ROWS):
        return USUAL_HEIGHT, "the built-in base was trained at that"
    if own <= USUAL_HEIGHT:  # enlarging would add nothing
        return max(_MIN_HEIGHT, own), f"the images are {own} high"
    detailed = min(own, DETAILED_HEIGHT)
    text = "".join(look.text for look in looks)
    if sum(unicodedata.east_asian_width(symbol) == "W" for symbol in text) > len(text) / 10:
        return detailed, "East Asian characters have fine strokes"
    if rows < FEW_ROWS:
        return detailed, f"at {USUAL_HEIGHT}, the text would be only about {rows} rows high"
    pitch = USUAL_HEIGHT * statistics.median(look.aspect / len(look.text) for look in looks)
    if pitch < _NARROW and statistics.median(look.aspect for look in looks) <= _SHORT:
        return detailed, f"at {USUAL_HEIGHT}, a character would get only {pitch:.0f} columns"
    return USUAL_HEIGHT, f"a character gets {pitch:.0f} columns"


def _needs_color(image: Image.Image) -> bool:
    """Whether much of the image varies in ways that its grey does not follow, or only faintly."""
    if image.mode == "L":
        return False
    small = image.resize((min(image.width, _THUMBNAIL[0]), min(image.height, _THUMBNAIL[1])))
    colors = np.asarray(small, np.float64).reshape(-1, 3)
    grey = np.asarray(small.convert("L"), np.float64).ravel()
    colors, grey = colors - colors.mean(0), grey - grey.mean()
    total, in_grey = np.square(colors).sum(), grey @ grey
    if 3 * in_grey <= _FAINT_IN_GREY * total:
        return bool(total)
    return bool(np.square(grey @ colors).sum() / in_grey < (1 - _NOT_IN_GREY) * total)
