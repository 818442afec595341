"""Constraints on decoding: a pattern, a length or a word list, as the texts to allow."""

import logging
import operator
import unicodedata
from collections.abc import Iterable, Iterator
from functools import reduce

from glyphline.core.errors import GlyphlineError
from glyphline.ctc import time_limit
from glyphline.ctc.alphabet import BLANK, Alphabet
from glyphline.ctc.automaton import Automaton, Trie
from glyphline.ctc.checks import check_count
from glyphline.ctc.pattern import pattern_automaton
from glyphline.images.decoding import MAX_WIDTH

log = logging.getLogger(__name__)

_MAX_WORD_LIST_CHARACTERS = 32_000_000


@time_limit.counted()
def allowed_texts(
    alphabet: Alphabet,
    pattern: str | None = None,
    length: int | None = None,
    words: Iterable[str] | None = None,
) -> Automaton | Trie | None:
    """The texts that fit all of the constraints, or None if there is no constraint."""
    automata = []
    if pattern:
        automata.append(pattern_automaton(pattern, alphabet.classes))
    if length is not None:
        check_count("length", length, MAX_WIDTH)
        automata.append(Automaton.of_length(length, range(BLANK + 1, alphabet.class_count)))
    allowed: Automaton | Trie | None = reduce(operator.and_, automata) if automata else None
    if words is not None:
        coded = _coded(_spellable(words, alphabet), alphabet)
        allowed = Trie(w for w in coded if allowed is None or tuple(map(ord, w)) in allowed)
    if allowed is None:
        return None
    if not allowed.allows_text:
        raise GlyphlineError("No text fits all of the pattern, length and words. Leave one out.")
    return allowed


def _coded(words: list[str], alphabet: Alphabet) -> Iterator[str]:
    """As `Trie` takes them."""
    if alphabet.right_to_left:
        return ("".join(map(chr, alphabet.encode(word))) for word in words)
    table = {ord(symbol): label for symbol, label in alphabet.classes.items()}
    return (word.translate(table) for word in words)


def _spellable(words: Iterable[str], alphabet: Alphabet) -> list[str]:
    given = [words] if isinstance(words, str) else list(words)
    if isinstance(words, str) or not all(isinstance(word, str) for word in given):
        raise TypeError("words must be a list of strings")
    plain = [unicodedata.normalize("NFC", word.strip()) for word in given if word.strip()]
    if not plain:
        raise GlyphlineError("The word list is empty.")
    if sum(map(len, plain)) > _MAX_WORD_LIST_CHARACTERS:
        raise GlyphlineError(
            f"The word list is past the limit of {_MAX_WORD_LIST_CHARACTERS:,} characters."
        )
    usable = plain if alphabet.spells("".join(plain)) else list(filter(alphabet.spells, plain))
    if len(usable) < len(plain):
        example = next(word for word in plain if not alphabet.spells(word))
        lacking = next(symbol for symbol in example if not alphabet.spells(symbol))
        cause = f"as in {example[:40]!r}: the model's alphabet has no {lacking!r}"
        if not usable:
            raise GlyphlineError(f"No word of the list can be read, {cause}.")
        log.warning("%s word(s) can never be read, %s.", f"{len(plain) - len(usable):,}", cause)
    return usable
