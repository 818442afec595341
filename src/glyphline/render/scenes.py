"""Rendering a whole scene: lines of text at any angle among shapes and shade, or one meter."""

import itertools
import math
import random
import string

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from glyphline.images.boxes import Points, holds, rectangle, rotation, sides, size_of
from glyphline.images.decoding import to_image
from glyphline.render.layout import Style, lay_out
from glyphline.render.renderer import Renderer, coloured, smooth_noise, to_uint8
from glyphline.render.texts import everyday_text

_SIDE, _TRIES = 640, 24  # pixels, and places that are tried for a line
_MIN_SIZE, _MAX_SIZE = 30, 75  # of a line, as the root of its area
_MARGIN = 0.15  # of a line's height, round it in its box
_FACE = 480, 420
_WINDOW_COLOURS = (  # of the ground and the ink
    ("#a9b79b", "#1c241c"),
    ("#b9c4c9", "#1b2228"),
    ("#9fd06a", "#17300f"),
    ("#f0b24a", "#3a2205"),
    ("#1a1414", "#ff5340"),
)


def scene(renderer: Renderer, rng: random.Random) -> tuple[Image.Image, list[Points]]:
    """With each line's corners, clockwise from its first character's top left."""
    noise = np.random.default_rng(rng.getrandbits(64))
    image, boxes, taken = _background(rng), list[Points](), list[Points]()
    turn = rng.choice([0, rng.uniform(-math.pi, math.pi)])
    for _ in range(_TRIES):
        text = _text(rng)
        styles = renderer.styles_for(text)
        (style,) = rng.choices(list(styles), list(styles.values()))
        layout = lay_out(text, style, renderer.fonts, rng)
        left, top, right, bottom = layout.text_box
        high = bottom - top
        box, room = (
            rectangle(left - margin, top - margin, right + margin, bottom + margin)
            for margin in (_MARGIN * high, 0.6 * high)
        )
        linear = _seen_from_aside(turn, rng) * rng.uniform(_MIN_SIZE, _MAX_SIZE) / size_of(box)
        shift = np.array([rng.uniform(0, _SIDE), rng.uniform(0, _SIDE)]) - linear @ box.mean(0)
        corners, placed_room = box @ linear.T + shift, room @ linear.T + shift
        crossed = any(_meet(placed_room, other) for other in taken)
        if crossed or corners.min() < 0 or corners.max() > _SIDE or min(sides(corners)) < 8:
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
        boxes.append(corners)
        taken.append(placed_room)
    return _photographed(image, rng, noise), boxes


def meter(text: str, renderer: Renderer, rng: random.Random) -> Image.Image:
    """A casing on a wall, which shows `text` in a window, between a type and a serial number."""
    noise, (width, height) = np.random.default_rng(rng.getrandbits(64)), _FACE
    face = Image.new("RGBA", _FACE)
    pen, tone = ImageDraw.Draw(face), rng.randint(175, 240)
    casing = tuple(tone + rng.randint(-10, 10) for _ in range(3))
    pen.rounded_rectangle((0, 0, width - 1, height - 1), rng.randint(20, 90), casing, "#444", 7)
    for x, y in itertools.product((48, width - 48), (48, height - 48)):
        pen.circle((x, y), 9, "#999", "#555", 2)
    ground, ink = rng.choice(_WINDOW_COLOURS)
    pen.rounded_rectangle((55, 125, width - 55, 255), 10, ground, "#333", 6)

    styles = renderer.styles_for(text)
    (style,) = rng.choices(list(styles), list(styles.values()))
    lines: list[tuple[str, Style, str, int, int]] = [  # with a colour, a middle and a height
        (text, style, ink, 190, 80),
        (f"TYPE {rng.choice('DEKM')}{rng.randrange(10, 99)}", "printed", "#223", 75, 30),
        (f"No.{rng.randrange(10**7):07}", "printed", "#223", 305, 28),
        (f"230V {rng.choice([5, 10, 16])}A 50Hz", "printed", "#445", 355, 20),
    ]
    for line, style, colour, middle, high in lines:
        layout = lay_out(line, style, renderer.fonts, rng)
        mask = layout.ink.crop(layout.text_box)
        mask = ImageOps.contain(mask, (width - 160, high), Image.Resampling.LANCZOS)
        face.paste(colour, ((width - mask.width) // 2, middle - mask.height // 2), mask)

    wall = ImageEnhance.Color(_background(rng)).enhance(0.4).filter(ImageFilter.GaussianBlur(7))
    image = wall.crop((0, 0, _SIDE, _SIDE * 3 // 4))
    linear = _seen_from_aside(0, rng) * rng.uniform(0.55, 0.85)
    centre = np.multiply(image.size, [rng.uniform(0.36, 0.64), rng.uniform(0.42, 0.62)])
    _paste(image, face, linear, centre - linear @ _FACE / 2)
    return _photographed(image, rng, noise)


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
