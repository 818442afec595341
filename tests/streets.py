"""Rendered photographs from a fixed camera: yellow plates, among a sign and a time stamp."""

import io
import math
import random
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageDraw, ImageFont
from support import codes, write, write_rows

SIZE = 480, 320
COLUMNS = ["image", "text", *(f"{axis}{corner}" for corner in "1234" for axis in "xy")]
CAMERA = "a camera that must stay private"

_PLATE = 132, 40


class Plate(NamedTuple):
    text: str
    centre: tuple = (240, 170)
    degrees: float = 0  # clockwise
    zoom: float = 0.8

    @property
    def corners(self):
        cos, sin = math.cos(math.radians(self.degrees)), math.sin(math.radians(self.degrees))
        level = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * _PLATE / 2 * self.zoom
        return level @ [[cos, sin], [-sin, cos]] + self.centre


def street(*plates, seed=0, shift=(0, 0)):
    """`shift` moves the camera, and not the plates."""
    fixed, rng = random.Random(0), random.Random(seed)
    image = Image.new("RGB", SIZE, (96, 104, 110))
    pen = ImageDraw.Draw(image)
    for _ in range(60):
        x, y = fixed.uniform(-100, 560) + shift[0], fixed.uniform(-100, 400) + shift[1]
        colour = tuple(fixed.randrange(40, 170) for _ in range(3))
        pen.rectangle((x, y, x + fixed.uniform(10, 120), y + fixed.uniform(10, 60)), colour)
    x, y = 330 + shift[0], 16 + shift[1]
    pen.rectangle((x, y, x + 125, y + 34), "white")
    pen.text((x + 8, y + 2), f"EXIT {rng.randrange(10, 99)}", "navy", ImageFont.load_default(26))
    stamp = f"2026-{rng.randrange(1, 13):02}-{rng.randrange(1, 29):02}"
    pen.text((20, 286), stamp, "white", ImageFont.load_default(22))
    for plate in plates:
        paste_plate(image, plate)
    grain = np.random.default_rng(seed).normal(0, 3, (*SIZE[::-1], 1))
    return Image.fromarray((np.asarray(image) + grain).clip(0, 255).astype(np.uint8))


def paste_plate(image, plate):
    drawn = Image.new("RGBA", _PLATE, (240, 205, 40))
    middle = _PLATE[0] / 2, _PLATE[1] / 2
    if plate.text.isascii():
        ImageDraw.Draw(drawn).text(middle, plate.text, "black", ImageFont.load_default(34), "mm")
    else:
        _draw_invented(drawn, plate.text)
    drawn = drawn.resize([round(side * plate.zoom) for side in _PLATE], Image.Resampling.BICUBIC)
    drawn = drawn.rotate(-plate.degrees, Image.Resampling.BICUBIC, expand=True)
    left, top = np.subtract(plate.centre, np.divide(drawn.size, 2)).round().astype(int)
    image.paste(drawn, (left, top), drawn)


def _draw_invented(plate, text):
    """Each symbol is three strokes of its own, so no font is needed and no model knows it."""
    for at, symbol in enumerate(text):
        rng, left = random.Random(symbol), _PLATE[0] / 2 + 23 * (at - len(text) / 2)
        grid = [(left + 4 + 7 * x, 8 + 12 * y) for x in range(3) for y in range(3)]
        ImageDraw.Draw(plate).line([grid[0], *rng.sample(grid[1:], 3)], "black", 3)


def plates(count, seed, max_degrees=15, symbols="0123456789"):
    """All near the middle."""
    rng = random.Random(seed)
    return [
        Plate(
            text,
            (rng.uniform(225, 255), rng.uniform(160, 180)),
            rng.uniform(-max_degrees, max_degrees),
            rng.uniform(0.7, 0.95),
        )
        for text in codes(count, symbols, 5, seed)
    ]


def jpeg(image, orientation=1):
    exif = Image.Exif()
    exif[ExifTags.Base.Make], exif[ExifTags.Base.Orientation] = CAMERA, orientation
    image.save(file := io.BytesIO(), "JPEG", quality=92, exif=exif, comment=CAMERA)
    return file.getvalue()


def write_streets(folder, count, seed=0, max_degrees=15):
    """With `labels.csv`. Every fifth photograph has a second plate, which that does not list."""
    rows = []
    for at, plate in enumerate(plates(count, seed, max_degrees)):
        second = [Plate(plate.text[::-1], (90, 80 + at))] * (at % 5 == 4)
        write(Path(folder, f"{at}.jpg"), jpeg(street(plate, *second, seed=at)))
        rows.append([f"{at}.jpg", plate.text, *plate.corners.ravel().round(1)])
    write_labels(folder, rows)
    return Path(folder)


def write_typed(folder, shown, boxes=0):
    """Photographs of these plates, and `labels.csv` with a box in only its first rows."""
    for at, plate in enumerate(shown):
        write(Path(folder, f"{at}.jpg"), jpeg(street(plate, seed=at)))
    cells = [
        plate.corners.ravel().round(1) if at < boxes else [""] * 8 for at, plate in enumerate(shown)
    ]
    rows = [[f"{at}.jpg", plate.text, *cells[at]] for at, plate in enumerate(shown)]
    write_labels(
        folder, [row[: None if boxes else 2] for row in rows], COLUMNS[: None if boxes else 2]
    )
    return Path(folder)


def is_on(box, plate):
    """Whether it is the plate's line, the right way up."""
    return box is not None and np.abs(np.subtract(box, plate.corners)).max() < 24 * plate.zoom


def write_labels(folder, rows, columns=COLUMNS):
    write_rows(Path(folder, "labels.csv"), [dict(zip(columns, row, strict=True)) for row in rows])
