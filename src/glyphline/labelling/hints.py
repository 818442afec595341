"""What is odd about a text, beside the labels so far."""

import re
import unicodedata
from collections.abc import Sequence

from glyphline.core.errors import GlyphlineError
from glyphline.model.usual_format import usual_format

_ENOUGH, _RECENT = 20, 500  # labels


class Hints:
    def __init__(self, pattern: str | None, alphabet: str) -> None:
        """`alphabet` is a model's, or empty."""
        try:
            self._pattern = re.compile(pattern) if pattern else None
        except (re.error, OverflowError, RecursionError) as error:
            raise GlyphlineError(f"The pattern '{pattern}' is not valid: {error}.") from error
        self._alphabet = frozenset(alphabet)
        self.learn([])

    def learn(self, labels: Sequence[str]) -> None:
        enough = len(labels) >= _ENOUGH
        self.symbols = self._alphabet.union("".join(labels) if enough or self._alphabet else "")
        self._usual = usual_format(labels[-_RECENT:]) if enough and not self._pattern else None

    def about(self, text: str) -> list[str]:
        hints = []
        if text and self._pattern and not self._pattern.fullmatch(text):
            hints.append(f"Does not fit the pattern {self._pattern.pattern}")
        if text and self._usual and not re.fullmatch(self._usual.pattern, text):
            hints.append("No other label has this length and punctuation")
        if self.symbols and (new := [s for s in dict.fromkeys(text) if s not in self.symbols]):
            hints.append(f"New character: {', '.join(map(_named, new[:5]))}")
        return hints


def _named(symbol: str) -> str:
    """A full-width digit, or a Cyrillic A, looks like the usual one."""
    name = unicodedata.name(symbol, "").lower()
    plain = symbol.isascii() and not symbol.isspace()
    return symbol if plain or name.startswith("cjk") else f"{symbol} ({name})".strip()
