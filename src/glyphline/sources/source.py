"""What every reader returns."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from glyphline.data.sample import Sample
from glyphline.sources.entry import Entry


@dataclass(frozen=True)
class Source:
    description: str  # finishes the sentence "Reading PATH as ..."
    samples: Callable[[], Iterable[Sample]]  # called for each pass, so that a source can stream
    files: Sequence[Entry] = ()  # what is read besides the samples' own image files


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
