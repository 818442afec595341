"""A regular expression, in Python's syntax, as an automaton over an alphabet.

The structure is compiled here, and Python's `re` says which symbols each literal or class means.
The libraries for this have a syntax of their own, and no limit on the size of what they build.
"""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import chain, count, takewhile
from typing import NamedTuple, TypeAlias

from glyphline.core.errors import GlyphlineError
from glyphline.ctc import time_limit
from glyphline.ctc.automaton import Automaton, TooLargeError

_MAX_ITEMS = 5000  # with every repetition written out
_MAX_VISITS = 1_000_000  # to what may be left to match, while the states are found
_FLAGS = re.compile(r"(?:\(\?[aisu]+\))*")
_TOKEN = re.compile(
    r"""(?P<open>\((?:\?:|\?P<\w+>|(?!\?)))
    |(?P<close>\)) | (?P<choice>\|) | (?P<start>\^|\\A) | (?P<end>\$|\\[Zz])
    |(?P<repeat>[*+?]|\{(?:\d+|\d*,\d*)\})\??+(?!\+)
    |(?P<item>\[\^?+\]?+(?:\\.|[^]\\])*\] | \\(?:x..|u.{4}|U.{8}|N\{.*?\}|0[0-7]{0,2}|[^1-9bB])
        |(?!\{(?:\d+|\d*,\d*)\})[^(*+?\\])""",
    re.VERBOSE | re.DOTALL,
)
_CLASS = re.compile(r"\\.|(\[\^?+)(\]?+(?:\\.|[^]\\])*)", re.DOTALL)
_SYMBOL = r"\\(?:x..|u.{4}|U.{8}|N\{.*?\}|[0-7]{1,3}|.)|."
_MEMBER = re.compile(rf"({_SYMBOL})(?:-({_SYMBOL}))?", re.DOTALL)  # a symbol, or a range
_BOUNDS = {"*": "{0,}", "+": "{1,}", "?": "{0,1}"}


@dataclass(eq=False)
class _Group:
    branches: list[list["_Node"]]


class _Repeat(NamedTuple):
    body: "_Node"
    minimum: int
    maximum: int | None


_Node: TypeAlias = str | _Group | _Repeat  # a string is a literal or a class
_Rest: TypeAlias = tuple[_Node, ...]  # what is left to match


def pattern_automaton(pattern: str, classes: Mapping[str, int]) -> Automaton:
    """For the texts that match `pattern` whole. `classes` numbers the symbols, in order."""
    automaton = _compiled(unicodedata.normalize("NFC", pattern), classes)
    if not automaton.allows_text:
        symbols = "".join(classes)
        raise GlyphlineError(
            f"The pattern '{pattern}' can never match: the alphabet is "
            f"{symbols[:80]!r}{'...' * (len(symbols) > 80)}."
        )
    return automaton


def _compiled(pattern: str, classes: Mapping[str, int]) -> Automaton:
    """A state is the set of what may be left to match: Antimirov's partial derivatives."""
    try:
        flags = re.compile(_unambiguous(pattern)).flags
        tokens = list(_tokens(pattern))
        if _size(whole := _parsed(iter(tokens))) > 1 + _MAX_ITEMS:
            raise TooLargeError
    except re.error as error:
        raise GlyphlineError(f"'{pattern}' is not a regular expression: {error}.") from error
    except (OverflowError, RecursionError) as error:
        raise TooLargeError from error
    items = {text: re.compile(_unambiguous(text), flags) for kind, text in tokens if kind == "item"}
    items_of = {
        label: frozenset(item for item in items if items[item].fullmatch(symbol))
        for symbol, label in classes.items()
    }
    visits = count()

    def expanded(waiting: list[_Rest]) -> frozenset[_Rest]:
        """Until each is empty, or starts with an item."""
        time_limit.check()
        seen = set()
        while waiting:
            if next(visits) > _MAX_VISITS:
                raise TooLargeError
            if (rest := waiting.pop()) not in seen:
                seen.add(rest)
                waiting += _ways(rest[0], rest[1:]) if rest else ()
        return frozenset(rest for rest in seen if not rest or isinstance(rest[0], str))

    def moves(state: frozenset[_Rest]) -> Iterator[tuple[int, frozenset[_Rest]]]:
        # Most symbols behave like many others.
        after = cache(lambda read: expanded([r[1:] for r in state if r and r[0] in read]))
        return ((label, to) for label, read in items_of.items() if (to := after(read)))

    return Automaton(expanded([(whole,)]), moves, lambda state: () in state)


def _unambiguous(pattern: str) -> str:
    """Python warns of `[[` and `--` in a class, and no thread can safely hold a warning back."""

    def escaped(member: re.Match[str]) -> str:
        ends = filter(None, member.groups())
        return "-".join(f"\\{end}" if end in "[-&~|" else end for end in ends)

    def in_class(found: re.Match[str]) -> str:
        return found[1] + _MEMBER.sub(escaped, found[2]) if found[1] else found[0]

    return _CLASS.sub(in_class, pattern)


def _ways(node: _Node, after: _Rest) -> Iterator[_Rest]:
    if isinstance(node, _Group):
        yield from ((*branch, *after) for branch in node.branches)
    elif isinstance(node, _Repeat):
        body, minimum, maximum = node
        yield from [] if minimum else [after]
        if maximum != 0:
            yield body, _Repeat(body, max(0, minimum - 1), maximum and maximum - 1), *after


def _size(node: _Node) -> int:
    if isinstance(node, _Repeat):
        return _size(node.body) * max(1, node.minimum, node.maximum or 0)
    return 1 if isinstance(node, str) else 1 + sum(map(_size, chain(*node.branches)))


def _parsed(tokens: Iterator[tuple[str, str]]) -> _Group:
    """Up to the end of the group."""
    branches: list[list[_Node]] = [[]]
    for kind, text in takewhile(lambda token: token[0] != "close", tokens):
        if kind == "choice":
            branches.append([])
        elif kind == "repeat":
            bounds = _BOUNDS.get(text, text)[1:-1].split(",")
            maximum = int(bounds[-1]) if bounds[-1] else None
            branches[-1].append(_Repeat(branches[-1].pop(), int(bounds[0] or 0), maximum))
        else:
            branches[-1].append(text if kind == "item" else _parsed(tokens))
    return _Group(branches)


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
        f"The pattern '{pattern}' cannot be used for decoding, because of '{part}'. Use "
        "characters, classes, groups, | and repetition, with anchors only at the ends."
    )
