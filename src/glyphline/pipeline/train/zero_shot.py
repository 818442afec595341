"""What a pretrained reader can tell of labelled images before any training.

This is the one place that judges which way up a labelled image lies.
"""

import math
import statistics
from collections.abc import Callable, Container, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein
from threadpoolctl import threadpool_limits

from glyphline.core.progress import tracked
from glyphline.core.threads import on_all_cores
from glyphline.ctc.alphabet import BLANK, Alphabet
from glyphline.ctc.topology import Scores
from glyphline.images.decoding import Pixels, to_image, to_pixels
from glyphline.images.samples import Record
from glyphline.model.base import Base, BaseReader
from glyphline.pipeline.train.record_set import SAMPLED, RecordSet

_NARROWER = 1.25  # times, that images may be narrowed by. It saves as much of a network's work.

_NARROWED_IMAGES = 100
_SLIGHT, _ILLEGIBLE = 0.3, 5.0  # losses for each character, outside which differences mean little
_LIKELY, _PLAIN = 2.0, 4.0  # by how much the loss is lower the other way up
_LEGIBLE = 1.5  # a loss for each character
_NO_FIT = 1e3  # the loss of a label that is too long for its image
_MIN_TURNED, _MIN_TURNED_SHARE = 2, 0.03
_MIN_OTHER_CASE = 0.15  # below it are the letters whose cases look alike


class ZeroShot(NamedTuple):
    both_ways_up: bool = False
    upside_down: frozenset[str] = frozenset()  # keys
    other_case: float = 0.0  # the share of letters that show in the case that labels do not have
    loss: float = 0.0  # for each character, of the median image
    error_rate: float = 0.0  # the share of images whose label is less likely than not
    narrower_loss: float = 1.0  # on narrowed images, as a share of that on the usual ones

    def narrowed(self, frame_width: int, max_loss: float) -> int | None:
        """The width that a frame has in the image itself, if that is narrowed for the network."""
        return int(frame_width * _NARROWER + 0.5) if self.narrower_loss < max_loss else None


class PretrainedReader(NamedTuple):
    alphabet: Alphabet
    known: Container[str]  # the symbols of that alphabet which it can read
    log_probs: Callable[[Pixels, int], Scores]  # of an image that holds so many characters


class _Match(NamedTuple):
    """How well one image reads as its label. Letter case counts for nothing in a loss."""

    key: str
    upright_loss: float
    turned_loss: float
    characters: int  # that the reader knows
    unknown: int
    letters: int  # that it reads as labelled, or in their other case
    other_case: int
    narrower_loss: float | None  # the better way up, if that was tried

    @property
    def loss(self) -> float:
        """For each character, the better way up. Infinite for a text in another script."""
        if self.unknown >= self.characters:
            return math.inf
        return min(self.upright_loss, self.turned_loss) / self.characters

    @property
    def likely_upside_down(self) -> bool:
        return self.turned_loss + _LIKELY < self.upright_loss

    @property
    def plainly_upside_down(self) -> bool:
        """By a wide margin, or by a narrow one for a reader that is sure, as PP-OCR often is."""
        wide = self.turned_loss + _PLAIN < self.upright_loss and self.loss < _LEGIBLE
        return wide or (self.likely_upside_down and math.exp(-self.turned_loss) > 0.5)


def read_with_base(records: RecordSet, both_ways_up: bool | None) -> ZeroShot:
    base = BaseReader(Base.load())
    reader = PretrainedReader(
        base.alphabet,
        base.alphabet.classes,
        lambda pixels, characters: base.scores(to_image(pixels), characters),
    )
    with threadpool_limits(1, "blas"):  # each core has an image of its own
        return read_with(reader, records, both_ways_up)


def read_with(reader: PretrainedReader, records: RecordSet, both_ways_up: bool | None) -> ZeroShot:
    """`both_ways_up` is decided from the first records if it is None. If true, all are read."""
    match, stream = partial(_match, reader), iter(records)
    probed = list(on_all_cores(partial(match, narrower=True), islice(stream, _NARROWED_IMAGES)))
    first = [*probed, *on_all_cores(match, islice(stream, SAMPLED - _NARROWED_IMAGES))]
    other_case = sum(m.other_case for m in first) / max(1, sum(m.letters for m in first))
    other_case *= other_case >= _MIN_OTHER_CASE
    loss = statistics.median(each.loss for each in first)
    errors = statistics.fmean(min(m.upright_loss, m.turned_loss) > math.log(2) for m in first)
    found = ZeroShot(False, frozenset(), other_case, loss, errors, _narrower_loss(probed))
    if both_ways_up is None:
        plain = sum(each.plainly_upside_down for each in first)
        both_ways_up = plain >= max(_MIN_TURNED, _MIN_TURNED_SHARE * len(first))
    if not both_ways_up:
        return found

    rest = tracked(on_all_cores(match, stream), "checking which way up", records.count - len(first))
    turned = (each.key for each in (*first, *rest) if each.likely_upside_down)
    return found._replace(both_ways_up=True, upside_down=frozenset(turned))


def _narrower_loss(matches: Sequence[_Match]) -> float:
    pairs = [
        np.minimum([m.loss, m.narrower_loss / m.characters], _ILLEGIBLE)
        for m in matches
        if m.narrower_loss is not None and math.isfinite(m.loss)
    ]
    usual, narrower = np.mean(pairs, 0) if pairs else (0, 0)
    return float((narrower + _SLIGHT) / (usual + _SLIGHT))


def _match(reader: PretrainedReader, record: Record, narrower: bool = False) -> _Match:
    label, alphabet = record.text, reader.alphabet
    known = "".join(symbol for symbol in label if symbol in reader.known)
    upright, turned = (
        reader.log_probs(pixels, len(label))
        for pixels in (record.pixels, record.pixels[::-1, ::-1].copy())
    )
    losses = [_caseless_loss(known, alphabet, scores) for scores in (upright, turned)]
    reading = alphabet.decode(turned if losses[1] < losses[0] else upright)
    blocks = Levenshtein.opcodes(_capitals(known), _capitals(reading)).as_matching_blocks()
    pairs = [(known[m.a + at], reading[m.b + at]) for m in blocks for at in range(m.size)]
    letters = [ours != theirs for ours, theirs in pairs if ours.isalpha()]
    unknown = len(label.replace(" ", "")) - len(known)
    counts, narrower_loss = (len(known), unknown, len(letters), sum(letters)), None
    if narrower:
        image = to_image(record.pixels).rotate(180 * (losses[1] < losses[0]))
        image = image.resize((math.ceil(image.width / _NARROWER), image.height))
        scores = reader.log_probs(to_pixels(image), len(label))
        narrower_loss = _caseless_loss(known, alphabet, scores)
    return _Match(record.key, losses[0], losses[1], *counts, narrower_loss)


def _caseless_loss(text: str, alphabet: Alphabet, log_probs: Scores) -> float:
    if not (capitals := _capitals(text)):
        return 0.0
    own, classes = Alphabet("".join(set(capitals))), alphabet.classes
    cases = (
        [classes[s] for s in {symbol, symbol.lower()} if s in classes] for symbol in own.symbols
    )
    folded = np.stack([np.logaddexp.reduce(log_probs[:, each], 1) for each in [[BLANK], *cases]], 1)
    return min(_NO_FIT, -own.topology.log_probability(own.encode(capitals), folded))


def _capitals(text: str) -> str:
    """Of ASCII alone, as other letters may change their number with their case."""
    return "".join(symbol.upper() if symbol.isascii() else symbol for symbol in text)
