"""Rendered lines like the user's own, to train on beside them.

On a hundred images alone, the base would forget every shape and every character that they lack.
"""

import random
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice

from PIL import Image

from glyphline.core.progress import tracked
from glyphline.images.decoding import to_pixels
from glyphline.images.samples import Record
from glyphline.render.renderer import Renderer

NO_KEY = ""  # of a rendered record

_SWAPPED = 0.6  # of a label's letters and digits, for others of their kind
_NONSENSE = 400  # lines
_MIN_STRETCH, _MAX_STRETCH = 0.75, 1.5


def rendered_like(
    records: Sequence[Record],
    alphabet: str,
    other_case: float,
    widths: Collection[int],
    frame_width: int,
    count: int,
    seed: int,
) -> Iterator[Record]:
    """Up to `count`, each of one of `widths`. `other_case` is the share to draw in that case."""
    rng, renderer = random.Random(seed), Renderer()
    seen = Counter(symbol for record in records for symbol in record.text)
    drawable = [symbol for symbol in alphabet if symbol in renderer.fonts.symbols]
    kinds = [list(filter(is_kind, drawable)) for is_kind in (str.isdigit, str.isupper, str.islower)]
    # Rare symbols get more than their share, as they have the most to gain.
    others = {s: (kind, [(seen[o] + 1) ** 0.5 for o in kind]) for kind in kinds for s in kind}

    def varied(symbol: str) -> str:
        if symbol in others and rng.random() < _SWAPPED:
            return rng.choices(*others[symbol])[0]
        return symbol if symbol in renderer.fonts.symbols else ""

    for _ in tracked(range(count), "rendering", count):
        model = rng.choice(records)
        if not (text := " ".join("".join(map(varied, model.text)).split())):
            continue
        shown = text
        if rng.random() < other_case:
            cased = rng.choice([text.swapcase(), text.title()])
            shown = "".join(
                theirs if theirs not in alphabet and theirs in renderer.fonts.symbols else ours
                for ours, theirs in zip(
                    text, cased if len(cased) == len(text) else text, strict=True
                )
            )
        height, own_width, channels = model.pixels.shape
        image = renderer.draw(shown, rng, height, channels)
        wanted = min(max(own_width, _MIN_STRETCH * image.width), _MAX_STRETCH * image.width)
        if roomy := [width for width in widths if width >= 2 * len(text) * frame_width]:
            size = min(roomy, key=lambda width: abs(width - wanted)), height
            yield Record(NO_KEY, text, to_pixels(image.resize(size, Image.Resampling.BILINEAR)))


def upside_down_nonsense(
    upright: Iterable[Record], rendered: Sequence[Record], seed: int
) -> list[Record]:
    """Turned images with random labels, from which a model learns to be unsure of turned text.

    It would otherwise read a turned 3033 as EE0E, and be as sure of that as of the truth.
    """
    rng, real = random.Random(seed), list(islice(upright, _NONSENSE))
    symbols = sorted({symbol for record in real for symbol in record.text})
    chosen = rng.choices(real, k=_NONSENSE // 2) + rng.choices(rendered or real, k=_NONSENSE // 2)
    return [
        Record(
            NO_KEY,
            "".join(rng.sample(symbols, min(len(symbols), len(r.text)))),
            r.pixels[::-1, ::-1],
        )
        for r in chosen
    ]
