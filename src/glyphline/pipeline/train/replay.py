"""Synthetic replay: rendered lines with texts like the user's own.

On a hundred images alone, a pretrained model would forget every shape and every character that they
lack, and take the labels' format for a law.
"""

import logging
import random
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from unicodedata import category

from PIL import Image

from glyphline.core.labels import are_numbers
from glyphline.core.progress import tracked
from glyphline.images.decoding import to_pixels
from glyphline.images.samples import Record
from glyphline.pipeline.train.plan import ReaderPlan
from glyphline.pipeline.train.record_set import NO_KEY
from glyphline.render.renderer import Renderer

log = logging.getLogger(__name__)

_KINDS = "Nd", "Lu", "Ll", "Lo"  # Unicode's digits, capitals, small and caseless letters
_SWAPPED = 0.6  # of a label's letters and digits, for others of their kind
_EARLIER_SHARE = 0.4  # of the lines, whose texts are like an earlier model's labels
_LONGER_SHARE, _SIGNED_SHARE = 0.15, 0.2  # of numbers
_ABSENT_SHARE = 0.3  # of the lines, that get a symbol which no label has
_NEGATIVES = 400  # lines
_MIN_STRETCH, _MAX_STRETCH = 0.75, 1.5


class _Texts:
    """Variations on labels, in the symbols that can be drawn."""

    def __init__(self, labels: Sequence[str], drawable: Sequence[str], rng: random.Random) -> None:
        self._drawable, self._rng, seen = set(drawable), rng, Counter("".join(labels))
        kinds = [[s for s in drawable if category(s) == kind] for kind in _KINDS]
        # Rare symbols get more than their share, as they have the most to gain.
        self._others = {
            symbol: (kind, [(seen[other] + 1) ** 0.5 for other in kind])
            for kind in kinds
            for symbol in kind
        }
        self._are_numbers = are_numbers(labels)
        swapped_in = {symbol for kind in kinds if any(map(seen.get, kind)) for symbol in kind}
        signs = {"-"} if self._are_numbers else set()
        self._absent = sorted(self._drawable - set(seen) - swapped_in - signs)

    def like(self, label: str) -> str:
        rng, symbols = self._rng, list(map(self._varied, label))
        if self._absent and rng.random() < _ABSENT_SHARE:
            symbols.insert(rng.randint(1, max(1, len(symbols) - 1)), rng.choice(self._absent))
        if self._are_numbers and label[0].isdigit():  # a meter may roll over, or run below zero
            if rng.random() < _LONGER_SHARE:
                symbols.insert(0, self._varied("1"))
            if "-" in self._drawable and rng.random() < _SIGNED_SHARE:
                symbols.insert(0, "-")
        return " ".join("".join(symbols).split())

    def _varied(self, symbol: str) -> str:
        if symbol in self._others and self._rng.random() < _SWAPPED:
            return self._rng.choices(*self._others[symbol])[0]
        return symbol if symbol in self._drawable else ""


def rendered_like(
    records: Sequence[Record],
    earlier_texts: Sequence[str],
    alphabet: str,
    other_case: float,
    widths: Collection[int],
    plan: ReaderPlan,
) -> Iterator[Record]:
    """Up to `plan.synthetic`, each of one of `widths`. The share `other_case` is drawn in that."""
    rng, renderer, widths = random.Random(plan.seed), Renderer(wanted=alphabet), sorted(widths)
    if lacking := renderer.fonts.lacking:
        log.warning(
            "No installed font has %d of the symbols, such as %r, so they are learnt from your "
            "labels alone. With such a font, rendered lines would teach them too.",
            len(lacking),
            lacking[0],
        )
    labels = [record.text for record in records]
    earlier = sorted(set(earlier_texts) - set(labels))
    texts = _Texts([*labels, *earlier], [s for s in alphabet if s in renderer.fonts.symbols], rng)
    for _ in tracked(range(plan.synthetic), "rendering", plan.synthetic):
        like = rng.choice(records)
        is_earlier = earlier and rng.random() < _EARLIER_SHARE
        key, label = (NO_KEY, rng.choice(earlier)) if is_earlier else (like.key, like.text)
        if not (text := texts.like(label)):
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
        height, own_width, channels = like.pixels.shape
        image = renderer.draw(shown, rng, height, channels)
        wanted = min(max(own_width, _MIN_STRETCH * image.width), _MAX_STRETCH * image.width)
        if roomy := [width for width in widths if width >= 2 * len(text) * plan.frame_width]:
            size = min(roomy, key=lambda width: abs(width - wanted)), height
            yield Record(key, text, to_pixels(image.resize(size, Image.Resampling.BILINEAR)))


def turned_negatives(
    upright: Iterable[Record], rendered: Sequence[Record], seed: int
) -> list[Record]:
    """Turned images with random labels, from which a model learns to be unsure of turned text.

    It would otherwise read a turned 3033 as EE0E, and be as sure of that as of the truth.
    """
    rng, real = random.Random(seed), list(islice(upright, _NEGATIVES))
    symbols = sorted({symbol for record in real for symbol in record.text})
    chosen = rng.choices(real, k=_NEGATIVES // 2) + rng.choices(rendered or real, k=_NEGATIVES // 2)
    return [
        Record(
            r.key,
            "".join(rng.sample(symbols, min(len(symbols), len(r.text)))),
            r.pixels[::-1, ::-1],
        )
        for r in chosen
    ]
