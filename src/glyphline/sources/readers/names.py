"""Images that are labelled by their own names, or by their folders'.

Names that merely number the files are told from names that are the images' text.
"""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property

from glyphline.core.errors import GlyphlineError
from glyphline.images.samples import SkipReason
from glyphline.sources.image_set import ImageSet
from glyphline.sources.source import Sample, Source

log = logging.getLogger(__name__)

_NUMBERED = re.compile(r"(\D*)([0-9]{1,18})")
_RANDOM_ID = re.compile(r"[0-9a-f]{24,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_DATE = re.compile(r"\D*20[0-9]{2}-?(0[1-9]|1[0-2])-?[0-3][0-9]([-_ T]?[0-9].*)?")
_MIN_SERIAL_NUMBERS = 11  # 0.png to 9.png may well be ten digits
# What file managers add to the name of a second copy: `ab12 (1)`, `ab12 - Copy`, `ab12 copy 2`.
_COPY_MARK = re.compile(r"^Copy of |(?: ?\(\d+\)| - [CK]opi?[eay]| copy(?: \d+)?)+$")
_MAX_BY_CHANCE = 4  # so many images may share a label by chance
_NUMBER_FIRST, _NUMBER_LAST = re.compile(r"(0|[1-9][0-9]*)_(.+)"), re.compile(r".+_[0-9]+")
_DASH_COUNTER = re.compile(r"(.+)-\d+")


class Names:
    """The ways of reading labels from the paths of `images`, and whether each makes sense."""

    def __init__(self, images: ImageSet) -> None:
        self._images = images

    def read_guessed(self, refusal: str | None) -> Source:
        """The text is the name, less any counter. `refusal` becomes that of the source."""
        source = self._source("images named by their text", self._guessed)
        warning = None
        if reason := _why_suspect(Counter(self._guessed)):
            warning = f"{reason}. If that is not the images' text, set convert.name_pattern."
        elif self._may_be_in_class_folders():
            warning = "If the folders' names are the text, set convert.format=folders."
        return replace(source, refusal=refusal, warning=warning, by_name=True)

    def read_matched(self, pattern: str) -> Source:
        """The text is the first group of the regex `pattern`."""
        matches = map(re.compile(pattern).search, self._images.stems)
        if not any(texts := [(match and match[1]) or "" for match in matches]):
            raise GlyphlineError(
                "convert.name_pattern fits no name. It is matched against file names without "
                f"their extension, such as {self._images.stems[0]!r}."
            )
        return replace(self._source("images named by their text", texts), uses=["name_pattern"])

    def read_folders(self) -> Source:
        texts = list(map(_folder_name, self._images.names))
        return self._source("images in folders named by their text", texts)

    def are_in_class_folders(self) -> bool:
        """Each folder is named by one character, and the images' own names say nothing."""
        names = self._images.names
        if any(len(_folder_name(name)) != 1 for name in names):
            return False
        uninformative = serial_range(self._stems, min_count=1) or _why_not_labels(
            self._stems, strict=True
        )
        return bool(uninformative) and len(set(map(_folder_name, names))) > 1

    def refusal(self, strict: bool) -> str | None:
        """Why the names cannot be labels, if they plainly cannot."""
        if len(self._guessed) > 1 and len(set(self._guessed)) == 1:
            return f"Every image would be labelled {self._guessed[0]!r} by its name"
        return _why_not_labels(self._stems, strict)

    def without_unlabelled_splits(self) -> "Names":
        """Competitions number their test images, and name only the others by their text."""
        images = self._images
        by_split = defaultdict(list)
        for name in images.names:
            by_split[images.split_of(name)].append(name)
        dropped: set[str] = set()
        for split, names in by_split.items():
            held_out = split in ("val", "test") and _MAX_BY_CHANCE < len(names) < len(images.names)
            if held_out and (reason := Names(replace(images, names=names)).refusal(strict=False)):
                log.warning(
                    "The %d %s images are left out, as their names are not labels. %s.",
                    len(names),
                    split,
                    reason,
                )
                dropped.update(names)
        kept = [name for name in images.names if name not in dropped]
        return Names(replace(images, names=kept)) if dropped and kept else self

    def _may_be_in_class_folders(self) -> bool:
        """Folders of a character or two, that do not merely sort the names by their start."""
        folders = map(_folder_name, self._images.names)
        pairs = zip(folders, self._guessed, strict=True)
        short = [name for name, text in pairs if 0 < len(name) <= 2 and not text.startswith(name)]
        return len(short) > len(self._guessed) / 2 and len(set(short)) > 1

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
        return _after_a_number(stems) or [stem.rpartition("_")[0] or stem for stem in stems]

    def _source(self, description: str, texts: list[str]) -> Source:
        images, nameless = self._images, SkipReason("no label was found in the name")

        def samples() -> Iterator[Sample]:
            for sample in map(images.sample, images.names, texts):
                yield sample if sample.text else sample._replace(image=nameless)

        return Source(description, samples)


def serial_range(names: Collection[str], min_count: int, share_seen: float = 1) -> range | None:
    """The numbers that `names` count through after one prefix, with few gaps, if they do."""
    prefixes: Counter[str] = Counter()
    numbers: set[int] = set()
    for name in names:
        if match := _NUMBERED.fullmatch(name):
            prefixes[match[1]] += 1
            numbers.add(int(match[2]))
    if len(numbers) < min_count or max(prefixes.values()) < len(names) * 0.9:
        return None
    span = range(min(numbers), max(numbers) + 1)
    return span if len(numbers) > len(span) * 0.6 * share_seen else None


def _why_not_labels(stems: Collection[str], strict: bool) -> str | None:
    """Why these names plainly are not labels. Be `strict` if there may be a label file."""
    if sum(_RANDOM_ID.fullmatch(stem) is not None for stem in stems) > len(stems) * 0.9:
        return "The names are random identifiers"
    span = serial_range(stems, min_count=2 if strict else _MIN_SERIAL_NUMBERS)
    if not span or (span.start > 1 and not strict):
        return None
    # Enough random four-digit captchas also take nearly every name from 0000 to 9999.
    digits = len(str(span[-1]))
    every_string = span[-1] > 0.98 * 10**digits and {len(stem) for stem in stems} == {digits}
    return None if every_string and not strict else _as_serial_numbers("names", span)


def _why_suspect(texts: Counter[str]) -> str | None:
    """Why these labels look like mere file names, if they do."""
    (commonest, count), total = texts.most_common(1)[0], texts.total()
    if total >= 10 and count > total * 0.6:
        return f"{count:,} of {total:,} images are labelled {commonest!r}"
    if span := serial_range(texts, min_count=_MIN_SERIAL_NUMBERS):
        return _as_serial_numbers("labels", span)
    if sum(_DATE.fullmatch(text) is not None for text in texts) > len(texts) * 0.9:
        return f"The labels look like dates, as {commonest!r} does"
    return None


def _as_serial_numbers(what: str, span: range) -> str:
    return f"The {what} count from {span[0]} to {span[-1]}, as serial numbers do"


def _after_a_number(stems: list[str]) -> list[str] | None:
    """The texts, if the names are MJSynth's `7_word_5120` or trdg's `7_word`."""
    parts = [match for stem in stems if (match := _NUMBER_FIRST.fullmatch(stem))]
    if len(parts) <= max(_MAX_BY_CHANCE, 0.9 * len(stems)):
        return None
    # In `0042_1`, the first number is the text: a file's own number starts low and is not padded.
    numbers, rests = [match[1] for match in parts], [match[2] for match in parts]
    span = serial_range(numbers, min_count=_MAX_BY_CHANCE)
    if (
        not span
        or span.start > 1
        or serial_range(rests, _MAX_BY_CHANCE)
        or len(set(rests)) <= _MAX_BY_CHANCE
    ):
        return None
    ends_in_one = all(_NUMBER_LAST.fullmatch(rest) for rest in rests)
    if not ends_in_one and len(set(numbers)) < 0.9 * len(numbers):  # as the classes of digits do
        return None
    texts = (stem.partition("_")[2] if _NUMBER_FIRST.fullmatch(stem) else "" for stem in stems)
    return [text.rpartition("_")[0] if ends_in_one else text for text in texts]


def _folder_name(name: str) -> str:
    return name.rpartition("/")[0].rpartition("/")[2]
