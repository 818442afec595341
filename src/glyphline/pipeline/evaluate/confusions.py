"""Where readings go wrong: by the label's length, and character by character."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from glyphline.core.scores import Pair, Score, score

_MOST_LENGTH_ROWS = 12


class Piece(NamedTuple):
    """A stretch of a label with what was read there. One of the two may be empty."""

    label: str
    reading: str


class Confusion(NamedTuple):
    label: str  # empty for a character that was added
    reading: str  # empty for one that was missed
    times: int
    share: float | None  # of that character's appearances in labels


def aligned(label: str, reading: str) -> Iterator[Piece]:
    for op in Levenshtein.opcodes(label, reading):
        yield Piece(label[op.src_start : op.src_end], reading[op.dest_start : op.dest_end])


def confusions(pairs: Iterable[Pair]) -> list[Confusion]:
    """The fewest edits that turn each label into its reading, the commonest first."""
    appearances: Counter[str] = Counter()
    edits: Counter[Piece] = Counter()
    for label, reading in pairs:
        appearances.update(label)
        for op in Levenshtein.editops(label, reading):
            before = "" if op.tag == "insert" else label[op.src_pos]
            edits[Piece(before, "" if op.tag == "delete" else reading[op.dest_pos])] += 1
    found = (
        Confusion(*edit, times, times / appearances[edit.label] if edit.label else None)
        for edit, times in edits.items()
    )
    return sorted(found, key=lambda row: (-row.times, -(row.share or 0), row.label, row.reading))


def by_length(pairs: Sequence[Pair]) -> dict[str, Score]:
    """Neighbouring lengths share a row where there are too many."""
    lengths = sorted({len(label) for label, _ in pairs})
    span = 1
    if len(lengths) > _MOST_LENGTH_ROWS:
        span = -(-(lengths[-1] - lengths[0] + 1) // _MOST_LENGTH_ROWS)
    groups: defaultdict[int, list[Pair]] = defaultdict(list)
    for pair in pairs:
        groups[(len(pair[0]) - lengths[0]) // span].append(pair)
    rows = {}
    for _, group in sorted(groups.items()):
        own = sorted({len(label) for label, _ in group})
        rows[f"{own[0]} to {own[-1]}" if own[1:] else str(own[0])] = score(group)
    return rows
