"""What every reader returns."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from glyphline.core.boxes import Box
from glyphline.core.images import ImageLike
from glyphline.core.samples import SkipReason, Split
from glyphline.sources.entry import Entry

MISSING = "the image is missing"
DISOWNED = "the source marks it as illegible or badly cut"
DATE_MARK = "#DATE!"  # the text of a workbook's cell that holds a date


class Line(NamedTuple):
    """Where a label file lists a sample."""

    file: str
    number: int | None


class Sample(NamedTuple):
    """A labelled image as it lies in the source. A file is not opened until it is converted."""

    key: str  # unique in the source, and enough for a person to find the image there
    text: str
    image: Entry | ImageLike | SkipReason  # a reason where the reader could make no sample
    split: Split | None = None  # where the source itself puts it, if anywhere
    line: Line | None = None
    marked: bool = False  # its own row gives the split, and not just its file or folder
    group: str = ""  # names the object that it shows, if convert.group is set
    box: Box | None = None  # where in the image the text is
    photograph: str = ""  # that it is cut from, with others
    others: tuple[tuple[str, str], ...] = ()  # what else could be its text, by the setting for it
    label_source: str = ""  # how `label` came by its text

    def skipped(self, cause: str, detail: str = "") -> Self:
        return self._replace(image=SkipReason(cause, detail))


@dataclass(frozen=True)
class Source:
    description: str  # finishes the sentence "Reading PATH as ..."
    samples: Callable[[], Iterable[Sample]]  # called for each pass, so that a source can stream
    files: Sequence[Entry] = ()  # what is read besides the samples' own image files
    uses: Sequence[str] = ()  # of the settings that only some formats have
    doubt: str | None = None  # why it is refused, unless its images bear its labels out
    warning: str | None = None  # given likewise
    by_name: bool = False  # whether its labels are guessed from file names


def shuffled_place(key: str) -> bytes:
    """A sort key. Files often come in label order; this makes any shard or limit a fair sample."""
    return hashlib.sha256(key.encode(errors="surrogatepass")).digest()


def key_of(name: str) -> str:
    """A file's name as valid Unicode, whatever bytes it is made of."""
    if name.isascii():
        return name
    try:
        return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    except UnicodeEncodeError:  # half of a surrogate pair, which JSON can spell
        return name.encode(errors="backslashreplace").decode()


def with_unique_keys(samples: Iterable[Sample]) -> Iterator[Sample]:
    """A key that comes again gets `#2`, then `#3`."""
    seen: Counter[str] = Counter()
    for sample in samples:
        key = sample.key
        while key in seen:
            seen[sample.key] += 1
            key = f"{sample.key}#{seen[sample.key]}"
        seen[key] = 1
        yield sample if key == sample.key else sample._replace(key=key)
