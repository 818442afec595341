"""Telling names that merely number the files from names that are the images' text."""

import re
from collections import Counter
from collections.abc import Collection

_NUMBERED = re.compile(r"(\D*)([0-9]{1,18})")
_RANDOM_ID = re.compile(r"[0-9a-f]{24,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_DATE = re.compile(r"\D*20[0-9]{2}-?(0[1-9]|1[0-2])-?[0-3][0-9]([-_ T]?[0-9].*)?")
_ENOUGH = 11  # 0.png to 9.png may well be ten digits


def not_labels(stems: Collection[str], wary: bool) -> str | None:
    """Why these names plainly are not labels. Be `wary` beside what may be a label file."""
    if sum(_RANDOM_ID.fullmatch(stem) is not None for stem in stems) > len(stems) * 0.9:
        return "The names are random identifiers"
    span = counting(stems, at_least=2 if wary else _ENOUGH)
    if not span or (span.start > 1 and not wary):
        return None
    # Enough random four-digit captchas also take nearly every name from 0000 to 9999.
    digits = len(str(span[-1]))
    every_string = span[-1] > 0.98 * 10**digits and {len(stem) for stem in stems} == {digits}
    return None if every_string and not wary else _as_serial_numbers("names", span)


def doubt(texts: Counter[str]) -> str | None:
    """Why these labels look like mere file names, if they do."""
    (commonest, count), total = texts.most_common(1)[0], texts.total()
    if total >= 10 and count > total * 0.6:
        return f"{count:,} of {total:,} images are labelled {commonest!r}"
    if span := counting(texts, at_least=_ENOUGH):
        return _as_serial_numbers("labels", span)
    if sum(_DATE.fullmatch(text) is not None for text in texts) > len(texts) * 0.9:
        return f"The labels look like dates, as {commonest!r} does"
    return None


def counting(names: Collection[str], at_least: int, share_seen: float = 1) -> range | None:
    """The numbers that `names` count through after one prefix, with few gaps, if they do."""
    prefixes: Counter[str] = Counter()
    numbers: set[int] = set()
    for name in names:
        if match := _NUMBERED.fullmatch(name):
            prefixes[match[1]] += 1
            numbers.add(int(match[2]))
    if len(numbers) < at_least or max(prefixes.values()) < len(names) * 0.9:
        return None
    span = range(min(numbers), max(numbers) + 1)
    return span if len(numbers) > len(span) * 0.6 * share_seen else None


def _as_serial_numbers(what: str, span: range) -> str:
    return f"The {what} count from {span[0]} to {span[-1]}, as serial numbers do"
