"""Rendering a text as a synthetic photograph.

The text is laid out as ink, and then given a crop and perspective, colour, light, blur and noise.
"""

import io
import math
import random
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from glyphline.images.boxes import perspective, rectangle
from glyphline.images.decoding import Pixels, to_image, to_pixels
from glyphline.render.layout import STYLES, Layout, Style, lay_out, style_weights
from glyphline.render.typefaces import CAP, Typefaces

_Floats: TypeAlias = NDArray[np.float32]
_LUMA = 0.299, 0.587, 0.114
_MIN_CONTRAST = 18  # grey levels between ink and ground
_MIN_PITCH = 0.27  # of the image's height, for each character


class Renderer:
    """Draws texts in the given `styles`, with the package's fonts and the user's `fonts`."""

    def __init__(
        self, fonts: Sequence[Path] = (), styles: Collection[Style] = STYLES, wanted: str = ""
    ) -> None:
        """`wanted` symbols that those fonts lack are looked for among the installed ones."""
        self.fonts, self._styles = Typefaces(fonts, wanted), styles

    def styles_for(self, text: str) -> dict[Style, float]:
        """Those of the renderer's that can show `text`, each with its weight."""
        weights = style_weights(text).items()
        return {style: weight for style, weight in weights if weight and style in self._styles}

    def draw(self, text: str, rng: random.Random, height: int, channels: int) -> Image.Image:
        """The fonts must have every symbol of `text`, and some style must be able to show it."""
        styles = self.styles_for(text)
        (style,) = rng.choices(list(styles), list(styles.values()))
        return photograph(lay_out(text, style, self.fonts, rng), len(text), height, channels, rng)


def photograph(
    layout: Layout, symbols: int, height: int, channels: int, rng: random.Random
) -> Image.Image:
    """`layout`, which holds so many `symbols`, as a camera would see it."""
    noise = np.random.default_rng(rng.getrandbits(64))
    ink, panel, text_height = _warped(layout, symbols, height, rng)
    scene, contrast = coloured(ink, panel, channels, rng, noise)
    scene = _lit(scene, contrast, rng, noise)
    image = _softened(to_image(to_uint8(scene)), text_height, rng)
    grain = noise.standard_normal((height, image.width, 1), np.float32)
    grain *= contrast * 0.13 * rng.random() ** 2.5 + rng.random()
    image = to_image(to_uint8(to_pixels(image) + grain))
    if rng.random() < 0.5:
        image.save(file := io.BytesIO(), "JPEG", quality=rng.randint(30 + 30 * (contrast < 50), 95))
        image = Image.open(file)
    return _bordered(image, rng) if text_height > 0.65 * height and rng.random() < 0.1 else image


def _warped(
    layout: Layout, symbols: int, height: int, rng: random.Random
) -> tuple[_Floats, _Floats | None, float]:
    """The ink and the panel, from 0 to 1 [height, width, 1], and the text's height in pixels."""
    left, top, right, bottom = layout.text_box
    long, high = right - left, bottom - top
    # The text's corners as the camera sees them, clockwise from the top left.
    corners = rectangle(left, top, right, bottom)
    seen = corners - corners.mean(0)
    slant = rng.gauss(0, 0.06) if rng.random() < 0.7 else rng.uniform(-0.35, 0.2)
    seen[:, 0] += seen[:, 1] * (slant - rng.uniform(0, 0.18) * (layout.style == "segments"))
    seen[:, 1] *= 1 + np.sign(seen[:, 0]) * rng.gauss(0, 0.05) * min(1, long / high / 2)
    tilted = rng.random() < (0.6 if layout.style == "plate" else 0.25)
    rise = rng.uniform(-0.75, 0.75) if tilted else rng.gauss(0, 0.05)
    seen[:, 1] += seen[:, 0] * max(-0.3, min(0.3, rise * high / long))

    # Margins, in text heights. Below zero, the crop cuts into the characters.
    min_margin, max_margin = rng.choices(
        [(-0.04, 0.12), (0, 0.3), (0.1, 0.55), (-0.17, 0.1)], [8, 7, 4, 1]
    )[0]
    above, below = (high * rng.uniform(min_margin, max_margin) for _ in range(2))
    sideways = max_margin * rng.choice([1, 1, 2.5]) + 0.5 * (layout.style == "segments")
    before, after = (high * rng.uniform(-0.02, sideways) for _ in range(2))
    seen -= seen.min(0) - (before, above)
    view_width, view_height = seen.max(0) + np.array([after, below])

    stretch = math.exp(rng.gauss(*{"segments": (0.35, 0.35)}.get(layout.style, (-0.1, 0.24))))
    stretch *= rng.uniform(1.3, 2) if rng.random() < 0.04 else 1
    stretch = max(stretch, _MIN_PITCH * view_height * symbols / long)
    size = max(height // 3, round(height * stretch * view_width / view_height)), height
    # Warped at no less than half the layout's own size, so that no thin stroke is skipped.
    finer = math.ceil(view_width / size[0] / 1.8), math.ceil(view_height / height / 1.8)
    warped = size[0] * finer[0], height * finer[1]
    seen *= warped[0] / view_width, warped[1] / view_height
    coefficients = perspective(seen, corners)
    ink = layout.ink.transform(
        warped, Image.Transform.PERSPECTIVE, coefficients, Image.Resampling.BILINEAR
    ).reduce(finer)
    panel = None
    if layout.panel:
        mask = Image.new("L", layout.ink.size)
        ImageDraw.Draw(mask).rectangle(layout.panel, 255)
        panel = _coverage(mask.transform(warped, Image.Transform.PERSPECTIVE, coefficients), finer)
    return _coverage(ink), panel, float(height * min(high, CAP) / view_height)


def coloured(
    ink: _Floats,
    panel: _Floats | None,
    channels: int,
    rng: random.Random,
    noise: np.random.Generator,
) -> tuple[_Floats, float]:
    """The scene [height, width, channels], and the grey levels between its ink and ground."""
    contrast = _MIN_CONTRAST + 215 * rng.random()
    dark = rng.uniform(0, 255 - contrast)
    greys = rng.sample([dark, dark + contrast], 2)
    ground, colour = (_colour(grey, channels, rng) for grey in greys)
    scene = np.broadcast_to(ground, (*ink.shape[:2], channels))
    if rng.random() < 0.35:  # grain, dirt, or a picture behind the text
        scene = scene + smooth_noise(ink, rng.uniform(2, 12), noise) * contrast * rng.uniform(
            0, 0.2
        )
    if rng.random() < 0.14:  # an outline, or a shadow
        shifts = [(rng.randint(-2, 2), rng.randint(-2, 2))]
        shifts = rng.choice([shifts, [(1, 1), (1, -1), (-1, 1), (-1, -1)]])
        under = np.max([np.roll(ink, shift, (0, 1)) for shift in shifts], 0)
        # On the far side of the ground from the ink, or between them, so that the ink stands out.
        grey = greys[0] + (greys[1] - greys[0]) * rng.uniform(-1.5, 0.4)
        scene = scene + (_colour(min(255, max(0, grey)), channels, rng) - scene) * under
    if rng.random() < 0.3:  # worn or unevenly lit ink
        wear = smooth_noise(ink, rng.uniform(2, 16), noise) * rng.uniform(0.1, 0.3)
        ink = ink * np.clip(0.9 + wear, 0.3, 1)
    scene = scene + (colour - scene) * ink
    if panel is not None:
        beyond = _colour(rng.uniform(0, 255), channels, rng)
        beyond = beyond + smooth_noise(ink, rng.uniform(3, 16), noise) * rng.uniform(0, 45)
        scene = beyond + (scene - beyond) * panel
    return scene, contrast


def _lit(
    scene: _Floats, contrast: float, rng: random.Random, noise: np.random.Generator
) -> _Floats:
    height, width, _ = scene.shape
    y, x = np.ogrid[:height, :width]
    if rng.random() < 0.6:
        field = smooth_noise(scene, height * rng.uniform(0.7, 3), noise)
        scene = scene * np.clip(1 + field * rng.uniform(0, 0.2), 0.4, 1 + contrast / 400)
    if rng.random() < 0.12:  # the edge of a shadow, or of a reflection
        angle = rng.uniform(0, 2 * math.pi)
        across = (x - rng.uniform(0, width)) * math.cos(angle) + (y - height / 2) * math.sin(angle)
        side = np.clip(across / rng.uniform(1, 8), 0, 1)[..., None].astype(np.float32)
        scene = scene + (rng.choice([0, 255]) - scene) * side * rng.uniform(0.1, 0.5)
    if rng.random() < 0.15:  # glare
        along = (x - rng.uniform(0, width)) / (height * rng.uniform(0.2, 1.5))
        down = (y - rng.uniform(0, height)) / (height * rng.uniform(0.15, 0.7))
        glare = np.exp(-(along**2) - down**2)[..., None].astype(np.float32)
        scene = scene + (255 - scene) * glare * rng.uniform(0.3, 0.8)
    return scene


def _softened(image: Image.Image, text_height: float, rng: random.Random) -> Image.Image:
    """Out of focus, or far away, or shaken: by no more than leaves the text legible."""
    kind = rng.random()
    if kind < 0.3:
        return image.filter(ImageFilter.GaussianBlur(text_height * rng.uniform(0.015, 0.065)))
    if kind < 0.65:
        scales = [min(1, rng.uniform(8, 20) / text_height)] * 2
        if kind > 0.57:
            scales[rng.randrange(2)] = 1
        few = max(2, round(image.width * scales[0])), max(2, round(image.height * scales[1]))
        return image.resize(few, Image.Resampling.BILINEAR).resize(image.size)
    return image.filter(ImageFilter.SHARPEN) if kind > 0.95 else image


def _bordered(image: Image.Image, rng: random.Random) -> Image.Image:
    """As a program pads a crop: with its edge, or with one colour."""
    pixels = to_pixels(image)
    margins = [
        [round(image.height * rng.uniform(0, max_margin))] * 2 for max_margin in (0.35, 0.7, 0)
    ]
    fill = rng.choice([None, 0, 255, int(np.median(pixels))])
    if fill is None:
        padded = np.pad(pixels, margins, "edge")
    else:
        padded = np.pad(pixels, margins, constant_values=fill)
    width = round(padded.shape[1] * image.height / padded.shape[0])
    return to_image(padded).resize((width, image.height), Image.Resampling.BILINEAR)


def _colour(grey: float, channels: int, rng: random.Random) -> _Floats:
    """Any hue that is this bright."""
    hue = np.array([rng.random(), rng.random(), rng.random()])
    hue -= hue @ _LUMA
    room = np.where(hue > 0, 255 - grey, grey) / (np.abs(hue) + 1e-6)
    colour = grey + hue * room.min() * rng.random() ** 0.7
    return np.array(colour if channels == 3 else [grey], np.float32)


def smooth_noise(like: _Floats, cell: float, noise: np.random.Generator) -> _Floats:
    """Smooth noise [height, width, 1] of about unit size, which changes over `cell` pixels."""
    height, width = like.shape[:2]
    coarse = noise.standard_normal((int(height / cell) + 2, int(width / cell) + 2), np.float32)
    smooth = Image.fromarray(coarse).resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(smooth)[..., None]


def _coverage(mask: Image.Image, reduced_by: tuple[int, int] = (1, 1)) -> _Floats:
    return np.asarray(mask.reduce(reduced_by), np.float32)[..., None] / np.float32(255)


def to_uint8(scene: NDArray[np.floating]) -> Pixels:
    return np.clip(scene + 0.5, 0, 255).astype(np.uint8)
