"""Right-to-left text: between the order in which it is read, and that in which it is shown.

This is Unicode's bidirectional algorithm for one right-to-left line with no control characters.
Its libraries give the reordered text alone, where a reading needs each character's place.
"""

import re
import unicodedata

# By Unicode's classes: letters of each direction, digits, and what may join or flank digits.
_KINDS = {"R": "R", "AL": "R", "L": "L", "EN": "N", "AN": "A", "CS": "C", "ES": "S", "ET": "T"}
_AMONG_ARABIC = str.maketrans("N", "A")  # where a hyphen no longer joins two numbers
_LEFT_TO_RIGHT = re.compile(r"L(?:[^R]*(?:L|NT*|A))?|(?:T*N(?:[CS]?N)*T*|A(?:C?A)*)+")


def is_right_to_left(symbol: str) -> bool:
    return unicodedata.bidirectional(symbol) in ("R", "AL")


def reordering(text: str) -> list[int]:
    """The places of the characters in the other order. Numbers and Latin words keep their own."""
    classes = list(map(unicodedata.bidirectional, text))
    kinds, places = "".join(_KINDS.get(name, " ") for name in classes), list(range(len(text)))
    if "R" not in kinds:
        return places
    if "AL" in classes:
        kinds = kinds.translate(_AMONG_ARABIC)
    for run in _LEFT_TO_RIGHT.finditer(kinds):
        places[run.start() : run.end()] = reversed(range(*run.span()))
    return places[::-1]


def reordered(text: str) -> str:
    """From reading order to that of the image, left to right, or back."""
    return "".join(text[place] for place in reordering(text))
