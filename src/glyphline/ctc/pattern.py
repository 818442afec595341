"""A regular expression, in Python's syntax, as an automaton over an alphabet.

automata-lib builds the structure. It has a syntax of its own, so each literal or character class is
handed to it as one stand-in letter, and Python's `re` says which symbols that stands for.
"""

import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import cache

from glyphline.ctc.automaton import Automaton, TooLargeError
from glyphline.errors import GlyphlineError

_MOST_ITEMS = 5000  # with every repetition written out
_MOST_VISITS = 1_000_000  # to the library's states, while they are made deterministic
_FIRST_STAND_IN = 0xE000
_FLAGS = re.compile(r"(?:\(\?[aisu]+\))*")
_TOKEN = re.compile(
    r"""(?P<open>\((?:\?:|\?P<\w+>|(?!\?)))
    |(?P<close>\)) | (?P<choice>\|) | (?P<start>\^|\\A) | (?P<end>\$|\\[Zz])
    |(?P<repeat>[*+?]|\{(?:\d+|\d*,\d*)\})\??+(?!\+)
    |(?P<item>\[\^?+\]?+(?:\\.|[^]\\])*\] | \\(?:x..|u.{4}|U.{8}|N\{.*?\}|0[0-7]{0,2}|[^1-9bB])
        |(?!\{(?:\d+|\d*,\d*)\})[^(*+?\\])""",
    re.VERBOSE | re.DOTALL,
)
_BOUNDS = {"*": "{0,}", "+": "{1,}", "?": "{0,1}"}


def pattern_automaton(pattern: str, classes: Mapping[str, int]) -> Automaton:
    """For the texts that match `pattern` whole. `classes` numbers the symbols, in order."""
    with warnings.catch_warnings(action="ignore"):  # of what later Pythons may read otherwise
        automaton = _compiled(unicodedata.normalize("NFC", pattern), classes)
    if not automaton.allows_text:
        symbols = "".join(classes)
        raise GlyphlineError(
            f"The pattern '{pattern}' can never match: the alphabet is "
            f"{symbols[:80]!r}{'...' * (len(symbols) > 80)}."
        )
    return automaton


def _compiled(pattern: str, classes: Mapping[str, int]) -> Automaton:
    from automata.fa.nfa import NFA  # only now: it takes longer than reading a hundred images

    try:
        flags = re.compile(pattern).flags
    except re.error as error:
        raise GlyphlineError(f"'{pattern}' is not a regular expression: {error}.") from error
    except (OverflowError, RecursionError) as error:
        raise TooLargeError from error
    letters: dict[str, str] = {}
    nfa = NFA.from_regex(_structure(pattern, letters))
    letters_of = {
        label: frozenset(
            letter for item, letter in letters.items() if re.fullmatch(item, symbol, flags)
        )
        for symbol, label in classes.items()
    }
    visits = 0

    def spread(states: Iterable[int], by: frozenset[str]) -> frozenset[int]:
        """Where `states` lead on any letter of `by`, and from there on no letter."""
        nonlocal visits
        reached: set[int] = set()
        waiting = [to for at in states for letter in by for to in leads(at, letter)]
        while waiting:
            if (state := waiting.pop()) not in reached:
                reached.add(state)
                waiting += leads(state, "")
        if visits > _MOST_VISITS:
            raise TooLargeError
        return frozenset(reached)

    def leads(state: int, letter: str) -> Iterable[int]:
        nonlocal visits
        visits += 1
        return nfa.transitions.get(state, {}).get(letter, ())

    def moves(states: frozenset[int]) -> Iterator[tuple[int, frozenset[int]]]:
        after = cache(lambda by: spread(states, by))  # most symbols behave like many others
        return ((label, to) for label, by in letters_of.items() if (to := after(by)))

    start = spread([nfa.initial_state], frozenset([""])) | {nfa.initial_state}
    return Automaton(start, moves, lambda states: not states.isdisjoint(nfa.final_states))


def _structure(pattern: str, letters: dict[str, str]) -> str:
    """`pattern` in the library's syntax. `letters` receives the stand-in of each item."""
    parts = ["(()"]  # an empty group starts each branch, because the library takes no empty one
    sizes, last_size = [0], 0  # of each open group, and of what a repetition would apply to
    starts, last_start = [], 0  # the same, as places in `parts`
    for kind, text in _tokens(pattern):
        if kind == "open":
            starts.append(len(parts))
            parts.append("(()")
            sizes.append(1)
        elif kind == "close":
            parts.append(")")
            last_size, last_start = sizes.pop(), starts.pop()
            sizes[-1] += last_size
        elif kind == "choice":
            parts.append("|()")
        elif kind == "item":
            last_size, last_start = 1, len(parts)
            parts.append(letters.setdefault(text, chr(_FIRST_STAND_IN + len(letters))))
            sizes[-1] += 1
        elif kind == "repeat" and re.fullmatch(r"\{(0*,)?0+\}", text):
            del parts[last_start:]  # the library would allow it once
        elif kind == "repeat":
            bounds = [*map(int, re.findall(r"\d+", _BOUNDS.get(text, text))), 1]
            parts.append(_BOUNDS.get(text, text))
            sizes[-1] += last_size * (max(bounds) - 1)
        if sum(sizes) > _MOST_ITEMS:
            raise TooLargeError
    return "".join(parts) + ")"


def _tokens(pattern: str) -> Iterator[tuple[str, str]]:
    """The kind and text of each. Anchors at the ends say nothing more, and are left out."""
    flags = _FLAGS.match(pattern)
    at, tokens = flags.end() if flags else 0, []
    while at < len(pattern):
        if not (token := _TOKEN.match(pattern, at)) or not token.lastgroup:
            raise _unsupported(pattern, pattern[at : at + 3])
        tokens.append((token.lastgroup, token[token.lastgroup]))
        at = token.end()
    depth = 0
    for place, (kind, text) in enumerate(tokens):
        depth += (kind == "open") - (kind == "close")
        if kind not in ("start", "end"):
            yield kind, text
            continue
        beyond = tokens[:place][-1:] if kind == "start" else tokens[place + 1 : place + 2]
        if depth or beyond not in ([], [("choice", "|")]):
            raise _unsupported(pattern, text)


def _unsupported(pattern: str, part: str) -> GlyphlineError:
    return GlyphlineError(
        f"The pattern '{pattern}' cannot steer a search, because of '{part}'. Use characters, "
        "classes, groups, | and repetition, with anchors only at the ends."
    )
