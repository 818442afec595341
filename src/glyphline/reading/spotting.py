"""Text spotting: where in a photograph a known text lies.

A locator proposes lines, and a reader's frames for each are aligned with the text by the Viterbi
algorithm (forced alignment). The path may start and end anywhere, so it also gives the text's ends.
"""

import math
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import groupby
from typing import NamedTuple

import numpy as np
from PIL import Image

from glyphline.ctc.alphabet import BLANK, Alphabet, frames_needed
from glyphline.ctc.topology import CtcTopology, Indices, Scores
from glyphline.images.boxes import (
    Box,
    Points,
    angle_of,
    lengthened,
    overlap,
    part_of,
    shares_in,
    sides,
)
from glyphline.images.decoding import BadImageError
from glyphline.images.pyramid import Pyramid
from glyphline.model_info import LocatorInfo
from glyphline.reading.locator import Detection, Locator

# Of a locator that finds lines of any kind. Only `Locator.find` would need more than this.
ANY_TEXT = LocatorInfo(search_size=640, text_sizes=(0, 1), crop_aspects=(0, 0))

MIN_BOXES = 10  # to learn from

# Costs are negative log-probabilities, for each character.
SURE = 1.0
_PLAIN = 0.3  # which ends the search
_PROMISING = 3.0  # from here down, a box is fitted to the text

_MIN_SIDE, _COARSE_SIDE, _MAX_SIDE = 100, 1000, 2600  # of a photograph, as it is searched
_PROPOSALS, _MAX_TRIED, _MAX_PAIRED, _MAX_FITTED = 12, 24, 8, 3
_CUT_HEIGHT, _MAX_ASPECT = 64, 40
_READ_BEYOND, _END_MARGIN = 0.6, 0.12  # a box's ends, in its heights
_USUAL_PITCH, _MAX_GAP = 5, 1.35  # in frames; and in pitches, between two characters of one word
_MIN_SPAN = 0.6
_MIN_ROW = 2  # characters
_SHORT = 4  # characters, below which a text turns up within many others
# In nats for a whole text.
_NEIGHBOUR_PENALTY, _TURNED_PENALTY, _TOLERANCE = 4.0, 2.5, 1.5
_LOOKALIKES = str.maketrans("oil", "011")


class LineReader(NamedTuple):
    alphabet: Alphabet
    log_probs: Callable[[Image.Image], Scores]  # whose frames share the image's width evenly


class Spot(NamedTuple):
    corners: Points  # clockwise from the top left of the text as it is shown
    cost: float  # for each character
    rank: float  # lower is better: its cost in all, and what else speaks against the place
    score: float = 0.0  # the locator's


class _Alignment(NamedTuple):
    cost: float  # in all
    characters: int  # that the reader knows
    centres: Points  # of those, as shares of the width
    neighbours: int  # the ends at which the line goes on


class Spotter:
    """Threads may share it. Texts are in the order in which they are shown, left to right."""

    def __init__(self, locator: Locator, reader: LineReader, tries: int = _MAX_TRIED) -> None:
        """`tries` limits the proposals that are read, in each pass over a photograph."""
        self._locator, self._reader, self._tries = locator, reader, tries
        self._classes = _folded_classes(reader.alphabet.symbols)

    def knows(self, text: str) -> bool:
        """Most of its letters and digits."""
        symbols = [_folded(symbol) for symbol in text if symbol.isalnum()]
        return 2 * sum(symbol in self._classes for symbol in symbols) > len(symbols)

    def search(
        self, photograph: Pyramid, text: str, two_rows: bool, taken: Sequence[Points] = ()
    ) -> Spot | None:
        """With a locator of any text: a sure place, at any angle, and outside those `taken`."""
        if not self.knows(text):
            return None
        side = min(max(photograph.size), _MAX_SIDE)
        halved = [side / 2**times for times in range(6) if not times or side >= _MIN_SIDE << times]
        for _, sizes in groupby(reversed(halved), lambda size: size > _COARSE_SIDE and size):
            each = (self._locator.proposals(photograph, [size], _PROPOSALS) for size in sizes)
            found = sorted((one for some in each for one in some), key=lambda one: -one.score)
            free = [one for one in found if not any(overlap(one.corners, box) for box in taken)]
            if spot := self._best(photograph, text, free[: self._tries], two_rows, SURE):
                return spot
        return None

    def tightened(self, photograph: Pyramid, text: str, box: Points, two_rows: bool) -> Spot | None:
        """The text's own line, within a box that may hold more."""
        if not self.knows(text):
            return None
        parts = (0, 0, 1, 1), (0.05, 0.25, 0.95, 0.8), (0, 0.05, 1, 0.55), (0, 0.45, 1, 0.95)
        proposals = [Detection(part_of(box, *part), 0) for part in parts]
        spot = self._best(photograph, text, proposals, two_rows, 2 * SURE)
        return spot if spot and overlap(spot.corners, box) else None

    def among_found(
        self, photograph: Pyramid, text: str, taken: Sequence[Points] = ()
    ) -> Spot | None:
        """With a locator of such texts: the likeliest of its boxes, however badly that reads."""
        spots = []
        for found in self._locator.find(photograph, _MAX_PAIRED + len(taken)):
            if any(overlap(found.corners, box) for box in taken):
                continue
            for way in found, found.upside_down():
                scores = self._read(photograph, lengthened(way.corners, _END_MARGIN))
                if way.upright > 0.01 and (aligned := self._aligned(scores, text)):
                    rank = aligned.cost - math.log(way.upright) - min(way.score, 3)
                    cost = aligned.cost / aligned.characters
                    spots.append(Spot(way.corners, cost, rank, way.score))
        return min(spots, key=_rank, default=None)

    def _best(
        self,
        photograph: Pyramid,
        text: str,
        proposals: Sequence[Detection],
        two_rows: bool,
        max_cost: float,
    ) -> Spot | None:
        spots, lines = list[Spot](), list[Detection]()
        for proposal in proposals:
            refined = self._locator.refined(photograph, proposal)
            lines.append(refined if refined.score > 0 else proposal)
            for line in [refined] * (refined.score > -math.inf) + [proposal]:
                for way in line, line.upside_down():
                    spots += self._in_line(photograph, text, way, self._read_line(photograph, way))
            if any(spot.cost < _PLAIN and spot.rank < _NEIGHBOUR_PENALTY for spot in spots):
                break
        best = [spot for spot in sorted(spots, key=_rank) if spot.cost < _PROMISING][:_MAX_FITTED]
        sure = [s for spot in best if (s := self._fitted(photograph, text, spot)).cost <= max_cost]
        if two_rows and not any(spot.cost < _PLAIN for spot in sure):
            stacked = self._in_two_rows(photograph, text, lines[:_MAX_PAIRED])
            sure += [spot for spot in stacked if spot.cost <= SURE]
        return min(sure, key=_rank, default=None)

    def _fitted(self, photograph: Pyramid, text: str, spot: Spot) -> Spot:
        """A reader minds neither height nor tilt much, so the locator judges those again."""
        for _ in range(2):
            line = self._locator.refined_once(photograph, spot.corners)
            if line.score < -1:
                break
            if math.cos(angle_of(line.corners) - angle_of(spot.corners)) < 0:
                line = line.upside_down()
            again = self._in_line(photograph, text, line, self._read_line(photograph, line))
            if not again or (again[0].cost - spot.cost) * len(text) > _TOLERANCE:
                break
            spot = again[0]
        return spot

    def _in_two_rows(
        self, photograph: Pyramid, text: str, lines: Iterable[Detection]
    ) -> Iterator[Spot]:
        """A proposal may be either row, or both."""
        for line in (way for each in lines for way in (each, each.upside_down())):
            if line.upright < 0.05:
                continue
            above, below, upper, lower = (
                line._replace(corners=part_of(line.corners, -0.1, top, 1.1, bottom))
                for top, bottom in ((-1.05, -0.05), (1.05, 2.05), (0, 0.52), (0.48, 1))
            )
            for rows in (above, line), (line, below), (upper, lower):
                scores = [self._read_line(photograph, row, 2.5) for row in rows]
                best: tuple[float, Sequence[tuple[str, Spot]]] = _PROMISING * len(text), ()
                for at in range(_MIN_ROW, len(text) - _MIN_ROW + 1):
                    found = [
                        (part, spot)
                        for part, row, own in zip((text[:at], text[at:]), rows, scores, strict=True)
                        for spot in self._in_line(photograph, part, row, own, 2.5)
                    ]
                    if len(found) == 2 and (rank := sum(s.rank for _, s in found)) < best[0]:
                        best = rank, found
                if best[1]:
                    yield from _stacked(*(self._fitted(photograph, *each) for each in best[1]))

    def _in_line(
        self, photograph: Pyramid, text: str, line: Detection, scores: Scores, reach: float = 1
    ) -> list[Spot]:
        """One or none, from the `scores` that `_read_line` gave with that `reach`."""
        if not (aligned := self._aligned(scores, text)):
            return []
        width, height = sides(line.corners)
        beyond = reach * _READ_BEYOND * height / width
        centres = aligned.centres * (1 + 2 * beyond) - beyond  # as shares of the line's own width
        pitch = np.median(np.diff(centres)) if len(centres) > 1 else 0.6 * height / width
        ends = []
        for centre, own, sign, symbols in (
            (centres[0], 0, -1, text),
            (centres[-1], 1, 1, text[::-1]),
        ):
            unread = self._unread_width(symbols.strip())
            end = centre + sign * ((0.5 + unread) * pitch + _END_MARGIN * height / width)
            # The locator places an end more exactly, if it means the same character.
            ends.append(own if -0.2 < sign * (own - end) / pitch < 0.35 + unread / 2 else end)
        doubts = _NEIGHBOUR_PENALTY * aligned.neighbours
        cost = (aligned.cost + doubts * (aligned.characters < _SHORT)) / aligned.characters
        doubts += _TURNED_PENALTY * (math.cos(angle_of(line.corners)) < 0)
        doubts -= math.log(max(line.upright, 0.1)) + min(line.score, 0) / 2
        corners = part_of(line.corners, ends[0], 0, ends[1], 1)
        usable = ends[0] < ends[1] and Box.of(corners).lies_in(photograph.size)
        return [Spot(corners, cost, aligned.cost + doubts, line.score)] if usable else []

    def _unread_width(self, text: str) -> float:
        """In characters, of those at its start that the reader cannot place."""
        known = next(at for at, symbol in enumerate(text) if _folded(symbol) in self._classes)
        return sum(1.1 if symbol.isalnum() else 0.5 for symbol in text[:known])

    def _read_line(self, photograph: Pyramid, line: Detection, reach: float = 1) -> Scores:
        return self._read(photograph, lengthened(line.corners, reach * _READ_BEYOND))

    def _read(self, photograph: Pyramid, corners: Points) -> Scores:
        """No frames, for a box that cannot be cut."""
        with suppress(BadImageError):
            if np.divide(*sides(corners)) < _MAX_ASPECT:
                return self._reader.log_probs(photograph.cut(corners, _CUT_HEIGHT))
        return np.zeros((0, self._reader.alphabet.class_count))

    def _aligned(self, scores: Scores, text: str) -> _Alignment | None:
        """Case and punctuation count for nothing. A wildcard matches whatever else is there."""
        symbols = [_folded(symbol) for symbol in text if symbol.isalnum()]
        known = sorted(set(symbols) & self._classes.keys())
        wildcard, labels = len(known) + 1, list[int]()
        for label in (known.index(s) + 1 if s in known else wildcard for s in ("", *symbols, "")):
            labels += [label] * (labels[-1:] != [label] or label != wildcard)
        if not known or frames_needed("".join(map(chr, labels))) > len(scores) + 2:
            return None
        chances = np.exp(scores)
        groups = [chances[:, self._classes[symbol]].sum(1) for symbol in ("", *known)]
        table = np.zeros((len(scores) + 2, wildcard + 1))  # with a frame for each end's wildcard
        table[1:-1, :-1], table[[0, -1], :-1] = np.log(np.stack(groups, 1) + 1e-9), -1e3
        path = (topology := CtcTopology(BLANK)).best_path(tuple(labels), table)
        cost, path = -table[np.arange(len(path)), path].sum(), path[1:-1]
        frames = np.flatnonzero(topology.starts(path) & (path != wildcard))
        if not len(frames):
            return None
        if text.isascii() and text[0] in "123456789":
            frames = self._with_leading_zeros(frames, chances)
        centres = frames + 0.5 * (
            1 + (np.r_[path, -1][frames + 1] == path[frames]) * (path[frames] != wildcard)
        )
        pitch = np.median(np.diff(frames)) if len(frames) > 1 else _USUAL_PITCH
        inked, neighbours = np.flatnonzero(groups[0] < 0.3), 0
        for gaps, symbol in (frames[0] - inked, symbols[0]), (inked - frames[-1], symbols[-1]):
            neighbours += (
                symbol in known and ((gaps > 0.6 * pitch) & (gaps < _MAX_GAP * pitch)).any()
            )
        return _Alignment(float(cost), len(frames), centres / len(scores), int(neighbours))

    def _with_leading_zeros(self, frames: Indices, chances: Scores) -> Indices:
        """A meter's reading is often typed without them, and its box should still hold them."""
        if not (zero := self._reader.alphabet.classes.get("0")):
            return frames
        peaks = np.flatnonzero(np.diff(np.r_[0, chances[: frames[0], zero] > 0.5]) > 0)
        for peak in peaks[::-1]:
            pitch = np.median(np.diff(frames)) if len(frames) > 1 else 1.3 * _USUAL_PITCH
            if frames[0] - peak > _MAX_GAP * pitch:
                break
            frames = np.r_[peak, frames]
        return frames


def is_spanned(locator: Locator, image: Pyramid) -> bool:
    """Whether its most prominent line runs across most of it, as a crop's does."""
    lines = locator.proposals(image, [80, 160], 1)
    return any(sides(line.corners)[0] > _MIN_SPAN * image.size[0] for line in lines)


def _stacked(upper: Spot, lower: Spot) -> Iterator[Spot]:
    """One box round both, if they lie as a plate's rows do."""
    longer = max(upper, lower, key=lambda row: sides(row.corners)[0]).corners
    first, second = (shares_in(longer, row.corners) for row in (upper, lower))
    (left, top), (right, bottom) = np.r_[first, second].min(0), np.r_[first, second].max(0)
    if 0.5 < (second - first).mean(0)[1] < 2 and right - left < 1.6:
        cost, rank = (upper.cost + lower.cost) / 2, upper.rank + lower.rank
        yield Spot(part_of(longer, left, top, right, bottom), cost, rank)


def _rank(spot: Spot) -> float:
    return spot.rank


def _folded(symbol: str) -> str:
    return unicodedata.normalize("NFKC", symbol).casefold().translate(_LOOKALIKES)


@cache
def _folded_classes(symbols: str) -> dict[str, list[int]]:
    """By each letter or digit. The blank and all other marks come under the empty string."""
    classes = {"": [BLANK]}
    for label, symbol in enumerate(symbols, start=BLANK + 1):
        classes.setdefault(_folded(symbol) if symbol.isalnum() else "", []).append(label)
    return classes
