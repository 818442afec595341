"""Choosing the records' height and colour, from some of the source's images."""

import statistics
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from glyphline.core.starts import RECOGNISER_HEIGHT, start_kind
from glyphline.images.decoding import DEFAULT_HEIGHT
from glyphline.images.preprocessing import (
    DETAILED_HEIGHT,
    MIN_TEXT_ROWS,
    Preprocessing,
    text_rows,
)
from glyphline.model.trained import TrainedModel
from glyphline.model_info import ModelInfo
from glyphline.pipeline.convert.decoding import decoded_images
from glyphline.pipeline.convert.settings import ConvertSettings
from glyphline.sources.source import Sample

_MIN_HEIGHT = 4
_MIN_PITCH = 20  # pixels of width for each character, at the usual height
_MAX_DETAILED_ASPECT = 4  # a longer line costs too much to train on in detail
_THUMBNAIL = (256, 64)
_MAX_LOST_IN_GREY = 0.1  # of an image's variation: low, as needless colour costs little
_MIN_LEFT_IN_GREY = 0.25  # of an image's variation
_MIN_COLOR_SHARE = 0.1  # of the images, that must need colour


class Sizing(NamedTuple):
    height: int
    color: bool
    reasons: dict[str, str]  # by parameter, for those that were chosen and not given


class _Measurement(NamedTuple):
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
        return Sizing(height or DEFAULT_HEIGHT, False, {})
    return _from_images(samples, height, color, start_kind(start_from) == "builtin", preprocessing)


def earlier_model(start_from: Path | None) -> ModelInfo | None:
    """A start that is still missing when `train` runs is for that to refuse."""
    if start_from and ((folder := start_from.expanduser()) / TrainedModel.FILE).is_file():
        return TrainedModel.load(folder).info
    return None


def _as_the_model_takes(
    own_height: int, own_color: bool, height: int | None, color: bool | None
) -> Sizing:
    unset = [name for name, value in (("height", height), ("color", color)) if value is None]
    reasons = {
        f"convert.{name}": "the model in train.start_from needs that input" for name in unset
    }
    return Sizing(height or own_height, own_color if color is None else color, reasons)


def _from_images(
    samples: Sequence[Sample],
    height: int | None,
    color: bool | None,
    for_base: bool,
    preprocessing: Preprocessing,
) -> Sizing:
    reasons = {}
    measured = _measure(samples, preprocessing) if height is None or color is None else []
    if height is None:
        height, reasons["convert.height"] = _height(measured, for_base)
    if color is None:
        in_color = sum(image.needs_color for image in measured)
        color = in_color > _MIN_COLOR_SHARE * len(measured)
        reasons["convert.color"] = f"grey would lose detail in {in_color} of {len(measured)} images"
        if not in_color:
            reasons["convert.color"] = "the images lose little detail in grey"
    return Sizing(height, color, reasons)


def _measure(samples: Sequence[Sample], preprocessing: Preprocessing) -> list[_Measurement]:
    measured = []
    for sample, whole in decoded_images(samples, preprocessing.bit_depth):
        image = preprocessing.as_line(whole)
        aspect, rows = image.width / image.height, text_rows(image)
        measured.append(_Measurement(sample.text, image.height, aspect, rows, _needs_color(image)))
    return measured


def _height(measured: Sequence[_Measurement], for_base: bool) -> tuple[int, str]:
    if not measured:
        return DEFAULT_HEIGHT, "that is the default height"
    own = statistics.median_low(image.height for image in measured)
    rows = statistics.median_low(image.text_rows for image in measured)
    if for_base and (own <= DEFAULT_HEIGHT or rows >= MIN_TEXT_ROWS):
        return DEFAULT_HEIGHT, "the built-in base model was trained at that height"
    if own <= DEFAULT_HEIGHT:  # enlarging would add nothing
        return max(_MIN_HEIGHT, own), f"the images are {own} pixels high"
    detailed = min(own, DETAILED_HEIGHT)
    text = "".join(image.text for image in measured)
    if sum(unicodedata.east_asian_width(symbol) == "W" for symbol in text) > len(text) / 10:
        return detailed, "East Asian characters have fine strokes"
    if rows < MIN_TEXT_ROWS:
        return detailed, f"at {DEFAULT_HEIGHT}, the text would be only about {rows} pixels high"
    pitch = DEFAULT_HEIGHT * statistics.median(image.aspect / len(image.text) for image in measured)
    aspect = statistics.median(image.aspect for image in measured)
    if pitch < _MIN_PITCH and aspect <= _MAX_DETAILED_ASPECT:
        return detailed, f"at {DEFAULT_HEIGHT}, a character would be only {pitch:.0f} pixels wide"
    return DEFAULT_HEIGHT, f"a character is then {pitch:.0f} pixels wide"


def _needs_color(image: Image.Image) -> bool:
    """Whether much of the image varies in ways that its grey does not follow, or only faintly."""
    if image.mode == "L":
        return False
    small = image.resize((min(image.width, _THUMBNAIL[0]), min(image.height, _THUMBNAIL[1])))
    colors = np.asarray(small, np.float64).reshape(-1, 3)
    grey = np.asarray(small.convert("L"), np.float64).ravel()
    colors, grey = colors - colors.mean(0), grey - grey.mean()
    total, in_grey = np.square(colors).sum(), grey @ grey
    if 3 * in_grey <= _MIN_LEFT_IN_GREY * total:
        return bool(total)
    return bool(np.square(grey @ colors).sum() / in_grey < (1 - _MAX_LOST_IN_GREY) * total)
