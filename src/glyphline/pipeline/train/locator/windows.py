"""What a locator trains on: random windows of photographs, with the targets for their cells.

Half of the windows are parts of a search, at many scales. The others hold two views each of the
kind in which a box is refined.
"""

import math
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter, ImageStat

from glyphline.images.boxes import (
    Points,
    angle_of,
    axes,
    overlap,
    parallelogram,
    rectangle,
    rotation,
    sides,
    size_of,
)
from glyphline.images.decoding import Pixels
from glyphline.images.pyramid import OUTSIDE, Pyramid
from glyphline.reading.locator import (
    CHANNELS,
    STRIDE,
    WINDOW,
    cell_centres,
    encoded,
    window_view,
)

SIDE = WINDOW[0]
# After a cell's own channels come its weights: in the loss of the score, and in that of the box.
SCORE_WEIGHT, BOX_WEIGHT, TARGET_CHANNELS = range(CHANNELS, CHANNELS + 3)

_MIN_SIZE, _MAX_SIZE = 11, 100  # of a text in a window, outside which it is not learnt from
_SEARCH_SIZES = 13, 64
_POSITIVE_WEIGHT = 4  # of each text, shared among its cells
TURNED = math.radians(60)


class Scene(NamedTuple):
    """A photograph, with what is known of it."""

    image: Pyramid
    boxes: Sequence[Points]
    ignored: Sequence[Points] = ()  # texts without a label, which are no background either
    hard: Sequence[Points] = ()  # background that has been taken for text


class _Window(NamedTuple):
    image: Image.Image
    boxes: list[Points]
    ignored: list[Points]


class Windows(NamedTuple):
    angles: Sequence[float]  # of the labelled texts: windows show those and no others
    search_size: int | None = None  # a photograph's longest side in a search
    distractors: Sequence[Scene] = ()  # with texts of other kinds

    def draw(
        self, scene: Scene, other: Scene, refining: bool, rng: random.Random
    ) -> tuple[Pixels, NDArray[np.float32]]:
        """Pixels, and targets [rows, columns, channels]. The `other` scene may lend a text."""
        each = [self._refining(scene, other, rng) for _ in range(2)] if refining else []
        each = each or [self._searching(scene, other, rng)]
        pixels = np.concatenate([_relit(window.image, rng) for window in each])
        return pixels, np.concatenate(list(map(_targets, each)))

    def _searching(self, scene: Scene, other: Scene, rng: random.Random) -> _Window:
        if self.distractors and rng.random() < 0.06:
            return self._searched(rng.choice(self.distractors), 1, rng)._replace(boxes=[])
        window = self._searched(scene, 0.6, rng)
        if window.boxes and rng.random() < 0.08:
            window = _painted_out(window, rng)
        # A text among other surroundings, so that a fixed camera's are not learnt by heart.
        if other.boxes and self.search_size and rng.random() < 0.25:
            window = _pasted(window, self._searched(other, 1, rng), True, rng)
        if self.distractors and rng.random() < 0.25:
            window = _pasted(
                window, self._searched(rng.choice(self.distractors), 1, rng), False, rng
            )
        return window

    def _searched(self, scene: Scene, on_text: float, rng: random.Random) -> _Window:
        """It holds a text with the chance `on_text`, which then comes first among its boxes."""
        size = scene.image.size
        box = rng.choice(scene.boxes) if scene.boxes else self._anywhere(scene, rng)
        aimed = rng.random() < on_text
        if not aimed and scene.hard and rng.random() < 0.6:
            box, aimed = rng.choice(scene.hard), True
        text_size = math.exp(rng.uniform(*map(math.log, _SEARCH_SIZES)))
        if self.search_size and rng.random() < 0.65 and scene not in self.distractors:
            usual = size_of(box) * self.search_size / max(size)
            text_size = min(max(usual * math.exp(rng.gauss(0, 0.3)), 12), 80)
        stretch = math.exp(rng.gauss(0, 0.08))
        shape = np.array([[stretch, rng.gauss(0, 0.05)], [0, 1 / stretch]])
        turn = angle_of(box) - rng.choice(self.angles) + rng.gauss(0, 0.07)
        linear = rotation(turn) @ shape * size_of(box) / text_size

        reach = max(16, SIDE / 2 - text_size * 0.7)
        shift = linear @ [rng.uniform(-reach, reach), rng.uniform(-reach, reach)]
        if aimed:
            centre = box.mean(0) + shift
        else:
            centre = np.array([rng.uniform(0.1, 0.9), rng.uniform(0.1, 0.9)]) * size
        view = np.column_stack([linear, centre - linear @ [SIDE / 2, SIDE / 2]])
        return _seen(scene, box, view, (SIDE, SIDE))

    def _refining(self, scene: Scene, other: Scene, rng: random.Random) -> _Window:
        kind = rng.random()
        if kind < 0.12 and self.distractors:
            lent = self._refined(rng.choice(self.distractors), rng)
            if rng.random() < 0.5:
                return lent._replace(boxes=[])
            return _pasted(self._background(scene, rng), lent, False, rng)
        if kind < 0.38 or not scene.boxes:
            return self._background(scene, rng)
        if kind < 0.42:
            return _painted_out(self._refined(scene, rng), rng)
        if kind < 0.5:  # a crop, as a reader may be given one
            box = moved(own := rng.choice(scene.boxes), 0.25, rng)
            box = box.mean(0) + (box - box.mean(0)) * rng.choice([1, 1, rng.uniform(1, 1.3)])
            return _cropped(_seen(scene, own, window_view(box), WINDOW), box)
        window = self._refined(scene, rng)
        if kind < 0.54:
            return _cut_off(window, rng)
        if kind < 0.6 and self.search_size:
            return _pasted(self._background(other, rng), window, True, rng)
        return window

    def _refined(self, scene: Scene, rng: random.Random) -> _Window:
        box = rng.choice(scene.boxes)
        proposal = moved(box, rng.choice([0.4, 1.0]), rng)
        if abs(rng.choice(self.angles)) > TURNED and rng.random() < 0.45:
            proposal = np.roll(proposal, 2, 0)
        return _seen(scene, box, window_view(proposal), WINDOW)

    def _background(self, scene: Scene, rng: random.Random) -> _Window:
        """A false proposal. Its window may still hold a text."""
        kind, box = rng.random(), self._anywhere(scene, rng)
        if kind < 0.08:  # the whole photograph, which must not pass for a crop
            box = rectangle(0, 0, *scene.image.size)
        elif kind < 0.75 and scene.hard:
            box = moved(rng.choice(scene.hard), 0.6, rng)
        elif kind < 0.85 and scene.boxes:  # other lines tend to lie near
            centre, along, down = axes(rng.choice(scene.boxes))
            centre += rng.gauss(0, 0.4) * along + rng.choice([-1, 1]) * rng.uniform(1, 3) * down
            box = moved(parallelogram(centre, along, down), 1.5, rng)
        window = _seen(scene, None, window_view(box), WINDOW)
        alone = rng.random() < 0.1 and not any(overlap(box, own) for own in scene.boxes)
        return _cropped(window, box)._replace(boxes=[]) if alone else window

    def _anywhere(self, scene: Scene, rng: random.Random) -> Points:
        size = scene.image.size
        width, height = (
            sides(rng.choice(scene.boxes)) if scene.boxes else (max(size) / 6, max(size) / 18)
        )
        along, down = rotation(rng.choice(self.angles)).T * math.exp(rng.gauss(-0.3, 0.6))
        return parallelogram(
            np.multiply(size, [rng.random(), rng.random()]), along * width, down * height
        )


def moved(box: Points, strength: float, rng: random.Random) -> Points:
    """As a proposal may miss it."""
    centre, along, down = axes(box)
    turn = rotation(rng.gauss(0, 0.1 * strength))
    centre = centre + strength * (rng.gauss(0, 0.1) * along + rng.gauss(0, 0.2) * down)
    zoom, stretch = (math.exp(rng.gauss(0, spread * strength)) for spread in (0.18, 0.1))
    return parallelogram(centre, turn @ along * zoom * stretch, turn @ down * zoom / stretch)


def _seen(scene: Scene, first: Points | None, view: Points, size: tuple[int, int]) -> _Window:
    inverse = np.linalg.inv(view[:, :2])

    def visible(boxes: Sequence[Points]) -> list[Points]:
        placed = ((box - view[:, 2]) @ inverse.T for box in boxes)
        return [box for box in placed if (box.max(0) > 0).all() and (box.min(0) < size).all()]

    boxes = sorted(scene.boxes, key=lambda box: box is not first)
    return _Window(scene.image.warped(view, size), visible(boxes), visible(scene.ignored))


def _mask(window: _Window, box: Points, margin: float = 0) -> Image.Image:
    """`margin` is in the box's heights."""
    (centre, along, down), (width, height) = axes(box), sides(box)
    grown = parallelogram(
        centre, along * (1 + 2 * margin * height / width), down * (1 + 2 * margin)
    )
    mask = Image.new("L", window.image.size)
    ImageDraw.Draw(mask).polygon(grown.ravel().tolist(), 255)
    return mask


def _pasted(window: _Window, lent: _Window, labelled: bool, rng: random.Random) -> _Window:
    """With the first text of `lent`, if there is room for it."""
    if not lent.boxes:
        return window
    mask = _mask(lent, lent.boxes[0], rng.uniform(0.05, 0.6))
    covered = np.asarray(mask) > 0
    if any(covered[np.asarray(_mask(window, box)) > 0].any() for box in window.boxes):
        return window
    image = Image.composite(lent.image, window.image, mask.filter(ImageFilter.BoxBlur(1)))
    return _Window(image, window.boxes + lent.boxes[:1] * labelled, window.ignored)


def _painted_out(window: _Window, rng: random.Random) -> _Window:
    """The surroundings of a text are not the text."""
    if (
        not window.boxes
        or not (mask := _mask(window, window.boxes[0], rng.uniform(0, 0.15))).getbbox()
    ):
        return window
    colour = ImageStat.Stat(window.image, mask).median
    colour = rng.choice([colour, colour, [rng.randrange(256)] * 3])
    paint = Image.new("RGB", mask.size, tuple(colour))
    if rng.random() < 0.3:
        paint = window.image.filter(ImageFilter.GaussianBlur(sides(window.boxes[0])[1] / 2))
    return _Window(Image.composite(paint, window.image, mask), window.boxes[1:], window.ignored)


def _cropped(window: _Window, box: Points) -> _Window:
    """With nothing beyond the `box` that it was made for."""
    view = window_view(box)
    mask = _mask(window, (box - view[:, 2]) @ np.linalg.inv(view[:, :2]).T)
    image = Image.composite(window.image, Image.new("RGB", mask.size, OUTSIDE), mask)
    return _Window(image, window.boxes[:1], window.ignored)


def _cut_off(window: _Window, rng: random.Random) -> _Window:
    """The photograph ends within the text, whose box then reaches beyond the edge."""
    (width, height), gone = window.image.size, rng.uniform(0.15, 0.38)
    left, top = round(width * gone), round(height * (0.3 + gone / 2))
    ends = (0, 0, left, height), (width - left, 0, width, height)
    window.image.paste(
        OUTSIDE, rng.choice([*ends, *ends, (0, 0, width, top), (0, height - top, width, height)])
    )
    return window


def _relit(image: Image.Image, rng: random.Random) -> Pixels:
    """In other light, colours and focus."""
    if rng.random() < 0.2:
        image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0.4, 1.3)))
    saturation = rng.choice([0, 1, 1, *[rng.uniform(0.3, 1.4)] * 3])
    mix = saturation * np.eye(3) + (1 - saturation) * np.array([0.3, 0.59, 0.11])
    if rng.random() < 0.2:
        mix = mix[rng.sample(range(3), 3)]
    mix *= [[math.exp(rng.gauss(0, 0.06))] for _ in range(3)]
    image = image.convert("RGB", tuple(np.column_stack([mix, np.zeros(3)]).ravel().tolist()))
    tones = np.linspace(0, 1, 256) ** math.exp(rng.gauss(0, 0.3))
    tones = (tones - 0.5) * math.exp(rng.gauss(-0.1, 0.25)) + 0.5 + rng.gauss(0, 0.08)
    tones = 1 - tones if rng.random() < 0.05 else tones  # light on dark
    pixels = np.asarray(image.point((255 * tones).clip(0, 255).astype(int).tolist() * 3))
    if rng.random() < 0.2:
        noise = np.random.default_rng(rng.getrandbits(32)).integers(
            -9, 10, (*pixels.shape[:2], 1), np.int16
        )
        pixels = (pixels + noise).clip(0, 255).astype(np.uint8)
    return pixels


def _targets(window: _Window) -> NDArray[np.float32]:
    """A text's middle cells are positive, and its others count neither way."""
    rows, columns = window.image.height // STRIDE, window.image.width // STRIDE
    points = cell_centres(rows, columns).reshape(-1, 2)
    targets = np.zeros((len(points), TARGET_CHANNELS), np.float32)
    targets[:, SCORE_WEIGHT] = 1

    def within(box: Points, *shares: float) -> NDArray[np.bool_]:
        """So far from its centre, in its width and height. That always includes some cell."""
        centre, along, down = axes(box)
        apart = np.abs((points - centre) @ np.linalg.inv(np.stack([along, down])))
        return np.asarray((apart <= np.maximum(shares, 0.6 * STRIDE / np.array(sides(box)))).all(1))

    for box in window.ignored + window.boxes:
        targets[within(box, 0.45, 0.5 + 3 / sides(box)[1]), SCORE_WEIGHT] = 0
    for box in window.boxes:
        core, near = within(box, 0.15, 0.25), within(box, 0.35, 0.45)
        if _MIN_SIZE <= size_of(box) <= _MAX_SIZE and core.any():
            targets[near, :CHANNELS] = encoded(box, points[near])
            targets[core, SCORE_WEIGHT] = _POSITIVE_WEIGHT / core.sum()
            weights = near + 2.0 * core
            targets[near, BOX_WEIGHT] = weights[near] / weights.sum()
    return targets.reshape(rows, columns, -1)
