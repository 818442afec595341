"""The text of labels: one normal form however they were typed, and their display order.

Right-to-left text is reordered with Unicode's bidirectional algorithm, for one right-to-left line
with no control characters. It is written out here because its libraries give only the reordered
text, whereas a reading needs each character's position.
"""

import re
import unicodedata
from collections.abc import Callable, Collection

MAX_LENGTH = 256
UNREADABLE = "###"  # ICDAR's mark, which other sets have taken over
LABEL_SOURCE = "label_source"  # the column that `label` adds, which says how a label was made
BULK = "bulk"  # in it: a model's suggestion, confirmed with many others at once
MODEL_LABELLED = "model-labelled"  # likewise: a pseudo-label
MODEL_MADE = BULK, MODEL_LABELLED
NO_TEXT = "no_text"  # likewise, beside an empty text: the photograph shows none
KEPT = "kept"  # likewise: a suspect label that its reviewer found right
OLD_TEXT = "old_text"  # the column of a correction that holds the label which it replaces
NOT_TEXT = re.compile(r"[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffd]")

_NUMBER, _MIN_NUMBERS = re.compile(r"-?[0-9]+([.,][0-9]+)?"), 0.95
_CASE_FOLDS: dict[str, Callable[[str], str]] = {"keep": str, "lower": str.lower, "upper": str.upper}
# What copying and pasting leaves in text, and no image shows: marks of no width, and odd spaces.
_INVISIBLE = {
    **dict.fromkeys(map(ord, "\u200b\u200e\u200f\u202a\u202c\u2060\ufeff\xad")),
    **dict.fromkeys(map(ord, "\xa0\u2009\u202f\u3000"), " "),
}

# By Unicode's classes: letters of each direction, digits, and what may join or flank digits.
_BIDI_KINDS = {"R": "R", "AL": "R", "L": "L", "EN": "N", "AN": "A", "CS": "C", "ES": "S", "ET": "T"}
_AMONG_ARABIC = str.maketrans("N", "A")  # where a hyphen no longer joins two numbers
_LEFT_TO_RIGHT = re.compile(r"L(?:[^R]*(?:L|NT*|A))?|(?:T*N(?:[CS]?N)*T*|A(?:C?A)*)+")


def clean_text(label: str, label_case: str, drop_spaces: bool) -> str:
    text = _CASE_FOLDS[label_case](label)
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_INVISIBLE))  # macOS splits accents off
    if "\n" in text:  # as a plate's two rows are typed
        text = " ".join(filter(None, map(str.strip, text.split("\n"))))
    return "".join(text.split()) if drop_spaces else text.strip()


def are_numbers(labels: Collection[str]) -> bool:
    """Nearly all, as a few may be mistyped."""
    numbers = sum(_NUMBER.fullmatch(label) is not None for label in labels)
    return numbers > _MIN_NUMBERS * len(labels)


def as_number(text: str) -> float | None:
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def picked(pattern: str, label: str) -> str:
    """The first group of the regex, or the whole label if that does not fit."""
    return (match[1] or "") if (match := re.search(pattern, label)) else label


def plain_name(header_cell: str) -> str:
    """`Label source` and `labelSource` are `label_source`."""
    return "_".join(header_words(header_cell))


def header_words(header_cell: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header_cell)
    return re.findall(r"[^\W_]+", spaced.lower())


def reordered(text: str) -> str:
    """From reading order to that of the image, left to right, or back."""
    return "".join(text[place] for place in reordering(text))


def reordering(text: str) -> list[int]:
    """The characters' indices in the other order. Numbers and Latin words keep their direction."""
    classes = list(map(unicodedata.bidirectional, text))
    kinds, places = "".join(_BIDI_KINDS.get(name, " ") for name in classes), list(range(len(text)))
    if "R" not in kinds:
        return places
    if "AL" in classes:
        kinds = kinds.translate(_AMONG_ARABIC)
    for run in _LEFT_TO_RIGHT.finditer(kinds):
        places[run.start() : run.end()] = reversed(range(*run.span()))
    return places[::-1]


def is_right_to_left(symbol: str) -> bool:
    return unicodedata.bidirectional(symbol) in ("R", "AL")
