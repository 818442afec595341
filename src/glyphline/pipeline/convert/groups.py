"""`convert.group`: which samples show the same thing, and so must share a split."""

import re
from collections.abc import Callable

from glyphline.core.errors import GlyphlineError
from glyphline.sources.source import Sample, Source

_BY_LABEL = "text"


def grouping(source: Source, group: str | None) -> Callable[[Sample], Sample]:
    """What gives a sample its group. A label file's reader has done so if it has that column."""
    if not group:
        return lambda s: s._replace(group=s.photograph) if s.photograph and not s.group else s
    if any(sample.group for sample in source.samples()):
        return lambda sample: sample
    if group == _BY_LABEL:
        return lambda sample: sample._replace(group=sample.text)
    neither = f"convert.group={group} is no filled column of a label file"
    try:
        pattern = re.compile(group)
    except re.error as error:
        raise GlyphlineError(f"{neither}, and no regular expression ({error}).") from error

    def grouped(sample: Sample) -> Sample:
        found = pattern.search(sample.key)
        return sample._replace(group=(found and found[min(1, pattern.groups)]) or "")

    names, example = set(), ""
    for sample in source.samples():
        example = example or sample.key
        names.add(grouped(sample).group)
        if len(names - {""}) > 1:
            return grouped
    raise GlyphlineError(
        f"{neither}, and as a regex it tells no two keys apart, such as {example!r}."
    )
