"""Rendering a whole scene: lines of text at any angle, among shapes, stripes and shade."""

import math
import random
import string
from collections.abc import Iterable, Iterator
from itertools import count

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from glyphline.images.boxes import Points, holds, rectangle, rotation, sides, size_of
from glyphline.images.decoding import to_image
from glyphline.render.layout import lay_out
from glyphline.render.renderer import Renderer, coloured, smooth_noise, to_uint8
from glyphline.render.texts import everyday_text

_SIDE, _TRIES = 640, 24  # pixels, and places that are tried for a line
_SIZES, _MAIN_SIZES, _OTHER_SIZES = (30, 75), (70, 110), (30, 50)  # of a line: the root of its area
_OTHERS = 5
_MARGIN = 0.15  # of a line's height, round it in its box


def scene(renderer: Renderer, rng: random.Random) -> tuple[Image.Image, list[Points]]:
    """With each line's corners, clockwise from its first character's top left."""
    noise = np.random.default_rng(rng.getrandbits(64))
    image, turn = _background(rng), rng.choice([0, rng.uniform(-math.pi, math.pi)])
    lines = ((renderer, _text(rng), _SIZES) for _ in range(_TRIES))
    boxes = list(_placed(image, lines, turn, rng, noise))
    return _photographed(image, rng, noise), boxes


def scene_with(text: str, renderer: Renderer, others: Renderer, rng: random.Random) -> Image.Image:
    """A large, roughly level `text`, among a few smaller lines that the `others` renderer draws."""
    noise, image = np.random.default_rng(rng.getrandbits(64)), _background(rng)
    taken: list[Points] = []
    shrunk = (np.multiply(_MAIN_SIZES, 0.97**tries) for tries in count())  # until a long one fits
    next(_placed(image, ((renderer, text, sizes) for sizes in shrunk), 0, rng, noise, taken))
    lines = ((others, _text(rng), _OTHER_SIZES) for _ in range(_OTHERS))
    list(_placed(image, lines, 0, rng, noise, taken))
    return _photographed(image, rng, noise)


def _placed(
    image: Image.Image,
    lines: Iterable[tuple[Renderer, str, Iterable[float]]],
    turn: float,
    rng: random.Random,
    noise: np.random.Generator,
    taken: list[Points] | None = None,
) -> Iterator[Points]:
    """Draws each line for which its random place has room, and gives its corners."""
    taken = [] if taken is None else taken
    for renderer, text, sizes in lines:
        styles = renderer.styles_for(text)
        (style,) = rng.choices(list(styles), list(styles.values()))
        layout = lay_out(text, style, renderer.fonts, rng)
        left, top, right, bottom = layout.text_box
        high = bottom - top
        box, room = (
            rectangle(left - margin, top - margin, right + margin, bottom + margin)
            for margin in (_MARGIN * high, 0.6 * high)
        )
        linear = _seen_from_aside(turn, rng) * rng.uniform(*sizes) / size_of(box)
        shift = np.array([rng.uniform(0, _SIDE), rng.uniform(0, _SIDE)]) - linear @ box.mean(0)
        corners, placed_room = box @ linear.T + shift, room @ linear.T + shift
        crossed = any(_meet(placed_room, other) for other in taken)
        if (
            crossed
            or corners.min() < 0
            or corners.max() > _SIDE
            or min(sides(corners)) < min(8, min(sizes) / 4 + 0.5)
        ):
            continue

        ink = np.asarray(layout.ink, np.float32)[..., None] / np.float32(255)
        patch = to_image(to_uint8(coloured(ink, None, 3, rng, noise)[0]))
        mask = Image.new("L", patch.size)
        beside, above = (high * rng.uniform(0.15, most) for most in (1.0, 0.7))
        panel = layout.panel or (left - beside, top - above, right + beside, bottom + above)
        ImageDraw.Draw(mask).rectangle(panel, 255)
        if not layout.panel and rng.random() < 0.6:  # printed on the surface itself
            mask = mask.filter(ImageFilter.BoxBlur(rng.uniform(1, 0.15 * high + 1)))
        patch.putalpha(mask)
        _paste(image, patch, linear, shift)
        taken.append(placed_room)
        yield corners


def _photographed(
    image: Image.Image, rng: random.Random, noise: np.random.Generator
) -> Image.Image:
    pixels = np.asarray(image, np.float32)
    light = 1 + smooth_noise(pixels, rng.uniform(30, 200), noise) * rng.uniform(0, 0.25)
    grain = smooth_noise(pixels, rng.uniform(1.5, 8), noise) * rng.uniform(0, 9)
    image = to_image(to_uint8(pixels * light + grain))
    return image.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1.1)))


def _text(rng: random.Random) -> str:
    word = "".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 8)))
    while len(text := everyday_text(rng, [word])) < 3 or not any(map(str.isalnum, text)):
        pass
    return text + everyday_text(rng, [word]) * (rng.random() < 0.08)


def _seen_from_aside(turn: float, rng: random.Random) -> Points:
    angle, stretch = turn + rng.gauss(0, rng.choice([0.05, 0.4])), math.exp(rng.gauss(-0.1, 0.15))
    return np.asarray(rotation(angle) @ [[stretch, rng.gauss(0, 0.1)], [0, 1 / stretch]])


def _meet(one: Points, other: Points) -> bool:
    shares = np.linspace(0, 1, 6)[:, None, None]
    edges = (box * shares + np.roll(box, 1, 0) * (1 - shares) for box in (one, other))
    pairs = zip((other, one), edges, strict=True)
    return any(holds(box, points.reshape(-1, 2)).any() for box, points in pairs)


def _paste(image: Image.Image, patch: Image.Image, linear: Points, shift: Points) -> None:
    placed = rectangle(0, 0, *patch.size) @ linear.T + shift
    start, inverse = placed.min(0).astype(int), np.linalg.inv(linear)
    view = np.column_stack([inverse, inverse @ (start - shift)]).ravel().tolist()
    width, height = np.ptp(placed, axis=0).astype(int) + 1
    patch = patch.transform(
        (width, height), Image.Transform.AFFINE, view, Image.Resampling.BILINEAR
    )
    image.paste(patch, tuple(start.tolist()), patch)


def _background(rng: random.Random) -> Image.Image:
    """Shapes that hide one another, with sizes as in natural images (the dead leaves model)."""
    vivid, tone, spread = rng.uniform(0, 70), rng.uniform(50, 200), rng.uniform(25, 80)

    def colour() -> tuple[int, ...]:
        grey, tint = rng.gauss(tone, spread), vivid * rng.random() ** 2
        return tuple(min(255, max(0, round(rng.gauss(grey, tint)))) for _ in range(3))

    image = Image.new("RGB", (_SIDE, _SIDE), colour())
    pen = ImageDraw.Draw(image)
    radii = (rng.uniform(3, 9) / rng.uniform(0.0004, 1) ** 0.7 for _ in range(rng.randint(60, 500)))
    for radius in sorted(radii, reverse=True):
        centre = np.array([rng.uniform(0, _SIDE), rng.uniform(0, _SIDE)])
        linear = _seen_from_aside(rng.choice([0, rng.uniform(0, math.pi)]), rng) * min(radius, 250)
        kind, fill, long = rng.random(), colour(), rng.uniform(1, 3)

        def placed(points: Points, linear: Points = linear, at: Points = centre) -> list[float]:
            return list((points @ linear.T + at).ravel())

        if kind < 0.3:
            angles = np.linspace(0, 2 * math.pi, rng.choice([4, 6, 24, 24]))
            points = placed(np.stack([np.cos(angles), np.sin(angles)], 1))
            pen.polygon(points, fill)
            pen.line(points, colour(), rng.choice([0, 1, 2, 4]))
        elif kind < 0.6:  # as a blank plate or display
            pen.polygon(
                placed(rectangle(-long, -0.7, long, 0.7)), fill, rng.choice([None, colour()])
            )
        elif kind < 0.72:  # as a grille or a fence
            bars, share = rng.randint(3, 12), rng.uniform(0.15, 0.6)
            for left in np.linspace(-long, long, bars):
                pen.polygon(
                    placed(rectangle(left, -0.6, left + share * 2 * long / bars, 0.6)), fill
                )
        elif kind < 0.84:  # as leaves or gravel
            for _ in range(rng.randint(5, 40)):
                spot = placed(np.array([rng.gauss(0, long / 2), rng.gauss(0, 0.5)]))
                pen.circle(spot, rng.uniform(1, 2 + min(radius, 50) / 8), fill)
        else:
            path = np.array([[rng.gauss(0, 3), rng.gauss(0, 1)] for _ in range(rng.randint(2, 4))])
            pen.line(placed(path), fill, rng.randint(1, 5))
    return image
