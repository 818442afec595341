"""Building captchas out of single glyphs."""

import math
from collections.abc import Iterator, Sequence
from typing import Self

import joblib
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from pydantic import Field, model_validator

from glyphline.core.settings import Settings
from glyphline.images.decoding import MAX_WIDTH, Pixels
from glyphline.images.samples import SPLITS, Record, Split

_STRINGS_PER_TASK = 500
_SOLID = 96  # ink at least this strong counts when glyphs are pushed together
_MIN_PITCH = 0.35  # between the middles of neighbours, as a share of the height
_WIDER, _SLANT, _STRETCH = 0.4, 0.25, 0.2  # at a variety of 1
_STROKE_OVERSAMPLING = 3  # Pillow draws lines without anti-aliasing


class ComposeSettings(Settings):
    enabled: bool = False
    train_count: int = Field(30_000, ge=1)
    val_count: int = Field(2_000, ge=1)
    test_count: int = Field(5_000, ge=1)
    min_length: int = Field(3, ge=1, le=64)
    max_length: int = Field(6, ge=1, le=64)
    width: int | None = Field(None, ge=8, le=MAX_WIDTH)
    rotation: float = Field(10, ge=0, le=90)  # degrees, either way
    scale: float = Field(0.1, ge=0, le=0.5)  # share of the size, either way
    min_gap: int = Field(0, ge=-16, le=64)  # pixels between neighbours' ink; 0 touches
    max_gap: int = Field(8, ge=-16, le=64)
    strokes: int = Field(2, ge=0, le=32)  # from one to this many
    noise: float = Field(0.05, ge=0, le=1)  # standard deviation, as a share of the grey range
    variety: float = Field(1, ge=0, le=2)  # extra distortion, for training glyphs only
    seed: int = Field(0, ge=0)

    @model_validator(mode="after")
    def _ranges_ascend(self) -> Self:
        if self.min_length > self.max_length:
            raise ValueError("min_length must not be above max_length")
        if self.min_gap > self.max_gap:
            raise ValueError("min_gap must not be above max_gap")
        return self

    def count(self, split: Split) -> int:
        return {"train": self.train_count, "val": self.val_count, "test": self.test_count}[split]


def glyph_height(height: int) -> int:
    """The height of the glyphs in captchas of `height`: MNIST's 28 pixels, for 32."""
    return round(height * 7 / 8)


def compose(
    glyphs: Sequence[Record], split: Split, height: int, settings: ComposeSettings
) -> Iterator[Record]:
    """Grey captchas from the `glyphs` of one split. Each key lists the glyphs that it used."""
    inks = np.stack([_ink(glyph.pixels, glyph_height(height)) for glyph in glyphs])
    count = settings.count(split)
    tasks = [
        joblib.delayed(_draw_many)(
            inks, split, range(start, min(start + _STRINGS_PER_TASK, count)), height, settings
        )
        for start in range(0, count, _STRINGS_PER_TASK)
    ]
    workers = min(joblib.cpu_count(), len(tasks))
    for drawn in joblib.Parallel(workers, return_as="generator")(tasks):
        for number, picks, pixels in drawn:
            key = f"{split}-{number:06}:" + "+".join(glyphs[pick].key for pick in picks)
            yield Record(key, "".join(glyphs[pick].text for pick in picks), pixels[..., None])


def _ink(pixels: Pixels, side: int) -> Pixels:
    """A glyph as bright ink on a black square [side, side], whatever its own colours."""
    grey = pixels[..., 0].astype(np.float32)
    paper = np.median(np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]]))
    ink = np.abs(grey - paper)
    image = Image.fromarray((ink * (255 / max(ink.max(), 1))).round().astype(np.uint8))
    longest = max(image.size)
    square = Image.new("L", (longest, longest))
    square.paste(image, ((longest - image.width) // 2, (longest - image.height) // 2))
    return np.asarray(square.resize((side, side), Image.Resampling.BILINEAR))


def _draw_many(
    inks: Pixels, split: Split, numbers: range, height: int, settings: ComposeSettings
) -> list[tuple[int, list[int], Pixels]]:
    inks = np.asarray(inks)  # joblib passes a memory map, which is slow to index
    width = settings.width or min(MAX_WIDTH, math.ceil(settings.max_length * height * 2 / 3))
    variety = settings.variety if split == "train" else 0
    drawn = []
    for number in numbers:
        # A generator for each captcha, so that the result does not depend on the core count.
        rng = np.random.default_rng([settings.seed, SPLITS.index(split), number])
        length = rng.integers(settings.min_length, settings.max_length, endpoint=True)
        picks = rng.integers(len(inks), size=length).tolist()
        turned = [_turn(inks[pick], height, settings, variety, rng) for pick in picks]
        ink = _place(_join(turned, settings, rng), width, rng)
        drawn.append((number, picks, _clutter(ink, settings, rng)))
    return drawn


def _turn(
    ink: Pixels, height: int, settings: ComposeSettings, variety: float, rng: np.random.Generator
) -> Pixels:
    """One glyph rotated, scaled, slanted, stretched, and cut to its own width: [height, width]."""
    turn, size, slant, stretch, rise = rng.uniform(-1, 1, 5).tolist()
    wider = 1 + variety * _WIDER
    angle, zoom = math.radians(turn * settings.rotation * wider), 1 + size * settings.scale * wider
    cos, sin = math.cos(angle) / zoom, math.sin(angle) / zoom
    slant, stretch = slant * variety * _SLANT, math.exp(stretch * variety * _STRETCH)
    # Pillow wants the map from the new picture back to the old.
    a, b, c, d = stretch * cos - slant * sin, stretch * sin + slant * cos, -sin, cos
    middle, x, y = len(ink) / 2, height, height / 2 + rise * height / 16
    backward = (a, b, middle - a * x - b * y, c, d, middle - c * x - d * y)
    turned = Image.fromarray(ink).transform(
        (2 * height, height), Image.Transform.AFFINE, backward, Image.Resampling.BILINEAR
    )
    left, _, right, _ = turned.getbbox() or (0, 0, height // 2, 0)
    return np.asarray(turned)[:, left:right]


def _join(glyphs: list[Pixels], settings: ComposeSettings, rng: np.random.Generator) -> Pixels:
    """Slide each glyph up to the last until their closest rows are a random gap apart."""
    height = len(glyphs[0])
    room = sum(glyph.shape[1] + height + max(settings.max_gap, 0) for glyph in glyphs)
    line = np.zeros((height, room), np.uint8)
    ink_ends: NDArray[np.floating] = np.full(height, -np.inf)  # for each row
    start = end = 0
    for index, glyph in enumerate(glyphs):
        solid, width = glyph >= _SOLID, glyph.shape[1]
        inked_rows = solid.any(axis=1)
        if index:
            touching = (ink_ends - np.where(inked_rows, solid.argmax(axis=1), np.inf)).max()
            gap = rng.integers(settings.min_gap, settings.max_gap, endpoint=True)
            # Two thin glyphs, such as `11`, would otherwise melt into one.
            distinct = (start + end - width) / 2 + height * _MIN_PITCH
            start = int(max(touching + gap, distinct, start))
        end = start + width
        np.maximum(line[:, start:end], glyph, out=line[:, start:end])
        ink_ends = np.where(inked_rows, end - solid[:, ::-1].argmax(axis=1), ink_ends)
    return line[:, : np.flatnonzero(line.any(axis=0)).max(initial=0) + 1]


def _place(line: Pixels, width: int, rng: np.random.Generator) -> Image.Image:
    """Put the line anywhere on a canvas of `width`, squeezed if it does not fit."""
    text = Image.fromarray(line)
    text = text.resize((min(text.width, width), text.height), Image.Resampling.BILINEAR)
    canvas = Image.new("L", (width, text.height))
    canvas.paste(text, (int(rng.integers(width - text.width, endpoint=True)), 0))
    return canvas


def _clutter(ink: Image.Image, settings: ComposeSettings, rng: np.random.Generator) -> Pixels:
    """Cross the ink with wavy strokes, print it dark on light paper, and add noise."""
    width, height = (side * _STROKE_OVERSAMPLING for side in ink.size)
    strokes = Image.new("L", (width, height))
    pen = ImageDraw.Draw(strokes)
    along = np.linspace(0, 1, 24)
    for _ in range(settings.strokes and rng.integers(1, settings.strokes, endpoint=True)):
        x = np.interp(along, (0, 1), (rng.uniform(0, 0.3), rng.uniform(0.7, 1)))
        wave = np.sin(2 * np.pi * (along * rng.uniform(0.5, 2) + rng.random()))
        y = np.interp(along, (0, 1), rng.uniform(0.15, 0.85, 2)) + wave * rng.uniform(0.05, 0.2)
        points = np.column_stack([x * width, y * height]).ravel().tolist()
        pen.line(points, fill=int(rng.integers(100, 200)), width=max(1, height // 32))
    cover = np.maximum(np.asarray(ink), np.asarray(strokes.reduce(_STROKE_OVERSAMPLING))) / 255
    paper, dark = rng.uniform(205, 250), rng.uniform(0, 60)
    grey = paper + cover * (dark - paper) + rng.normal(0, settings.noise * 255, cover.shape)
    return np.asarray(grey.round().clip(0, 255), np.uint8)
