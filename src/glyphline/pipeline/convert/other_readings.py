"""What else in a source could be its labels, and whether the images show that instead."""

import logging
import posixpath
import re
import shlex
import statistics
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from glyphline.core.labels import picked
from glyphline.pipeline.convert.glances import ENOUGH, RELATED, Glanced, some_of
from glyphline.sources.entry import Entry
from glyphline.sources.source import Sample, Source

log = logging.getLogger(__name__)

_NAME_PATTERNS = "(.+) ^([^_]+)_ ^[^_]*_(.+) _([^_]+)$ _([^_]+)_ ^([^-]+)- -([^-]+)$ ^([^.]+)[.]"
# Less a field at either end, Python's quotes, or tags.
_LABEL_PATTERNS = (
    r"""^(.+)\s\S+$  ^\S+\s(.+)  ^\S+\s\S+\s(.+)  (\S+)$  ^(\S+)  \x27(.+)\x27  >(.+)<"""
)


class _Fit(NamedTuple):
    exact: float  # the share of texts that are read, but for case and spaces
    alike: float  # their mean similarity


def better_reading(source: Source, glanced: Glanced) -> Source | None:
    """The source with other labels, if the images plainly show those."""
    if len(judged := some_of(glanced)) < ENOUGH:
        return None
    own = _fit(judged, [sample.text for sample, _ in judged])
    if own.alike >= RELATED and own.exact > 0.05:
        return None
    options = [dict(_others(sample)) for sample, _ in judged]
    fits = {
        setting: fit
        for setting in {setting: None for texts in options for setting in texts}
        if (fit := _fit(judged, [texts.get(setting, "") for texts in options])).exact >= 0.6
        or (own.alike < RELATED and fit.alike >= max(RELATED, own.alike + 0.3))
    }
    if not fits:
        return None
    setting = max(fits, key=fits.__getitem__)
    sample, texts = judged[0][0], options[0]
    log.warning(
        "Chose %s: that is what the images show, as %s has %r and not %r.",
        *(setting, sample.key, texts.get(setting, ""), sample.text),
    )

    def samples() -> Iterator[Sample]:
        return (s._replace(text=dict(_others(s)).get(setting, "")) for s in source.samples())

    description = f"{source.description}, but with {setting}"
    return replace(source, description=description, samples=samples, doubt=None, warning=None)


def pattern_setting(name: str, pattern: str) -> str:
    """As it would be typed in a shell."""
    return f"convert.{name}={shlex.quote(pattern)}"


def _fit(judged: Glanced, texts: list[str]) -> _Fit:
    found = [(text, *glance.best(text)) for (_, glance), text in zip(judged, texts, strict=True)]
    exact = [bool(text) and _bare(text) == _bare(reading) for text, _, reading in found]
    return _Fit(statistics.fmean(exact), statistics.fmean(alike for _, alike, _ in found))


def _bare(text: str) -> str:
    return "".join(text.casefold().split())


def _others(sample: Sample) -> Iterator[tuple[str, str]]:
    """Each with the setting that gives it."""
    yield from sample.others
    # The base says nothing of what it cannot spell, so that must not be cut off.
    for pattern in _LABEL_PATTERNS.split() if sample.text.isascii() else ():
        yield pattern_setting("label_pattern", pattern), picked(pattern, sample.text)
    if isinstance(sample.image, Entry) and not sample.box:
        folder, name = posixpath.split(posixpath.splitext(sample.image.path)[0])
        for pattern in _NAME_PATTERNS.split():
            if match := re.search(pattern, name):
                yield pattern_setting("name_pattern", pattern), match[1]
        yield "convert.format=folders", posixpath.basename(folder)
