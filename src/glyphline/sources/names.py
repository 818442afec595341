"""Images that are labelled by their own names, or by their folders'."""

import logging
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator

from glyphline.data.sample import Flaw, Sample
from glyphline.errors import GlyphlineError
from glyphline.sources.image_set import ImageSet, stem_of
from glyphline.sources.serial_names import counting, doubt, not_labels
from glyphline.sources.source import Source

log = logging.getLogger(__name__)

# What file managers add to the name of a second copy: `ab12 (1)`, `ab12 - Copy`, `ab12 copy 2`.
_COPY_MARK = re.compile(r"(?: ?\(\d+\)| - Copy| copy(?: \d+)?)+$")
_DASH_COUNTER = re.compile(r"(.+)-(\d+)")


def read_names(images: ImageSet, pattern: str | None) -> Source:
    """Label `images` by their names, or by the first group of the regex `pattern` in them."""
    text_of = _matcher(images, pattern) if pattern else _guesser(images)
    return _source("images named by their text", images, text_of)


def read_class_folders(images: ImageSet) -> Source:
    return _source("images in folders named by their text", images, _folder_name)


def are_class_folders(images: ImageSet) -> bool:
    """Each folder is named by one character, and the images' own names say nothing."""
    folders = set(map(_folder_name, images.names))
    if len(folders) < 2 or any(len(folder) != 1 for folder in folders):
        return False
    stems = [_plain_stem(name) for name in images.names]
    return bool(counting(stems, at_least=1) or not_labels(stems, wary=True))


def refusal(images: ImageSet, wary: bool) -> str | None:
    """Why the names cannot be labels, if they plainly cannot."""
    if reason := not_labels([_plain_stem(name) for name in images.names], wary):
        return reason
    text_of = _guesser(images)
    text = text_of(images.names[0])
    if len(images.names) > 1 and all(text_of(name) == text for name in images.names):
        return f"Every image would be labelled {text!r}"
    return None


def warn_of_doubts(images: ImageSet) -> None:
    if reason := doubt(Counter(map(_guesser(images), images.names))):
        log.warning("%s. If that is not the images' text, set convert.name_pattern.", reason)


def _source(description: str, images: ImageSet, text_of: Callable[[str], str]) -> Source:
    def samples() -> Iterator[Sample]:
        for name in images.names:
            sample = images.sample(name, text_of(name))
            nameless = Flaw("no label was found in the name")
            yield sample if sample.text else sample._replace(image=nameless)

    return Source(description, samples)


def _matcher(images: ImageSet, pattern: str) -> Callable[[str], str]:
    search = re.compile(pattern).search
    if not any(search(stem_of(name)) for name in images.names):
        raise GlyphlineError(
            f"convert.name_pattern fits no name. It is searched in names without their "
            f"extension, such as {stem_of(images.names[0])!r}."
        )
    return lambda name: ((match := search(stem_of(name))) and match[1]) or ""


def _guesser(images: ImageSet) -> Callable[[str], str]:
    counted = (_DASH_COUNTER.fullmatch(_plain_stem(name)) for name in images.names)
    # `ab12-0` ends in a counter and the serial `AB-123` does not: counters are mostly the first.
    if sum(match[2] in ("0", "1") for match in counted if match) > len(images.names) / 2:
        return _before_counter
    return _before_underscore


def _before_counter(name: str) -> str:
    stem = _plain_stem(name)
    return match[1] if (match := _DASH_COUNTER.fullmatch(stem)) else stem


def _before_underscore(name: str) -> str:
    stem = _plain_stem(name)
    return stem.rpartition("_")[0] or stem


def _plain_stem(name: str) -> str:
    return _COPY_MARK.sub("", stem_of(name))


def _folder_name(name: str) -> str:
    return posixpath.basename(posixpath.dirname(name))
