"""Images that are labelled by their own names, or by their folders'."""

import logging
import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from glyphline.data.sample import Flaw, Sample
from glyphline.errors import GlyphlineError
from glyphline.sources.image_set import ImageSet
from glyphline.sources.serial_names import counting, doubt, not_labels
from glyphline.sources.source import Source

log = logging.getLogger(__name__)

# What file managers add to the name of a second copy: `ab12 (1)`, `ab12 - Copy`, `ab12 copy 2`.
_COPY_MARK = re.compile(r"(?: ?\(\d+\)| - Copy| copy(?: \d+)?)+$")
_DASH_COUNTER = re.compile(r"(.+)-\d+")


class Names:
    """The ways of reading labels from the paths of `images`, and whether each makes sense."""

    def __init__(self, images: ImageSet) -> None:
        self._images = images

    def read_guessed(self) -> Source:
        if reason := doubt(Counter(self._guessed)):
            log.warning("%s. If that is not the images' text, set convert.name_pattern.", reason)
        return self._source("images named by their text", self._guessed)

    def read_matched(self, pattern: str) -> Source:
        """The text is the first group of the regex `pattern`."""
        matches = map(re.compile(pattern).search, self._images.stems)
        if not any(texts := [(match and match[1]) or "" for match in matches]):
            raise GlyphlineError(
                f"convert.name_pattern fits no name. It is searched in names without their "
                f"extension, such as {self._images.stems[0]!r}."
            )
        return self._source("images named by their text", texts)

    def read_folders(self) -> Source:
        texts = list(map(_folder_name, self._images.names))
        return self._source("images in folders named by their text", texts)

    def are_in_class_folders(self) -> bool:
        """Each folder is named by one character, and the images' own names say nothing."""
        names = self._images.names
        if any(len(_folder_name(name)) != 1 for name in names):
            return False
        silent = counting(self._stems, at_least=1) or not_labels(self._stems, wary=True)
        return bool(silent) and len(set(map(_folder_name, names))) > 1

    def refusal(self, wary: bool) -> str | None:
        """Why the names cannot be labels, if they plainly cannot."""
        if len(self._guessed) > 1 and len(set(self._guessed)) == 1:
            return f"Every image would be labelled {self._guessed[0]!r}"
        return not_labels(self._stems, wary)

    @cached_property
    def _stems(self) -> list[str]:
        stems = self._images.stems
        return [_COPY_MARK.sub("", stem) if " " in stem or "(" in stem else stem for stem in stems]

    @cached_property
    def _guessed(self) -> list[str]:
        stems = self._stems
        # `ab12-0` ends in a counter and the serial `AB-123` does not: most counters are the first.
        if sum(stem[1:].endswith(("-0", "-1")) for stem in stems) > len(stems) / 2:
            return [match[1] if (match := _DASH_COUNTER.fullmatch(s)) else s for s in stems]
        return [stem.rpartition("_")[0] or stem for stem in stems]

    def _source(self, description: str, texts: list[str]) -> Source:
        images, nameless = self._images, Flaw("no label was found in the name")

        def samples() -> Iterator[Sample]:
            for sample in map(images.sample, images.names, texts):
                yield sample if sample.text else sample._replace(image=nameless)

        return Source(description, samples)


def _folder_name(name: str) -> str:
    return posixpath.basename(posixpath.dirname(name))
