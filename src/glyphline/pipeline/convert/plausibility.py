"""Whether labels can be their images' text, whichever reader gave them."""

import logging
import posixpath
import re
import shlex
import statistics
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from glyphline.core.errors import GlyphlineError
from glyphline.core.labels import picked
from glyphline.pipeline.convert.zero_shot import (
    ALIKE,
    ENOUGH,
    RELATED,
    Glanced,
    folded,
    is_legible,
    mean_similarity,
    similarity,
    some_of,
)
from glyphline.sources.entry import Entry
from glyphline.sources.readers.names import counting
from glyphline.sources.source import Sample, Source

# MERGED pipeline.convert.plausibility: Whether labels can be their images' text, whichever reader gave them.
log = logging.getLogger(__name__)

_SHOWN = 3
_UNREAD, _UNRELATED = 0.15, 0.3  # mean similarities
_PHOTOGRAPH = 200  # pixels of height
_SURE = 0.5
_CROWDED = 0.2  # a character's width, in heights of its image
_FORMS = {
    "hashes": r"(?=.*\d)(?=.*[a-f])[0-9a-f]{8,}(?:-[0-9a-f]{4,})*",
    "times": r"\D*(?:\d{4}-?\d\d-?\d\d[ T_-]?\d\d[:.-]?\d\d.*|1\d{9}(?:\.?\d{3,9})?)",
    "coordinates or class numbers": r"\W*(?:[\d.]+[^\w.]+){3,}[\d.]+(?:\W.*)?",
}


def check_labels(source: Source, glanced: Glanced, count: int, explicit: bool) -> None:
    """Stops at labels that are plainly wrong, unless the user has said where they are."""
    judged = some_of([pair for pair in glanced if is_legible(pair[0].text)])
    agreement = mean_similarity(judged)
    if source.doubt and not (len(judged) >= ENOUGH and agreement >= ALIKE):
        raise GlyphlineError(source.doubt)
    if source.warning and agreement < ALIKE:
        log.warning("%s", source.warning)
    if len(glanced) < ENOUGH or agreement >= RELATED:
        return
    form = _form([sample.text for sample, _ in glanced], count)
    evidence = _contradiction(judged) if agreement < _UNRELATED else None
    if form and not evidence and _ignore_the_width(glanced):
        evidence = "their lengths do not suit the images' widths"
    if not (form or evidence):
        if len(judged) >= ENOUGH and agreement < _UNREAD:
            _warn_of_crops(judged)
        return
    findings = ", and ".join(filter(None, (form and f"they look like {form}", evidence)))
    examples = ", ".join(f"{s.key} is labelled {s.text[:40]!r}" for s, _ in glanced[:_SHOWN])
    problem = f"The labels may not be the images' text: {findings}. For example, {examples}."
    if explicit or not evidence:
        log.warning("%s %s.", problem, _remedy(source))
    else:
        raise GlyphlineError(
            f"{problem} {_remedy(source)}. If they are right, set convert.check_labels=false."
        )


def _warn_of_crops(unread: Glanced) -> None:
    if any(sample.box for sample, _ in unread):
        log.warning(
            "The built-in base finds none of the texts in their boxes. Look at samples.png, and if "
            "the boxes are misread, set convert.boxes."
        )
    elif all(glance.height >= _PHOTOGRAPH and glance.aspect <= 2 for _, glance in unread):
        log.warning(
            "The images seem to be whole photographs, with no boxes. Crop them to their text, or "
            "give boxes in columns named left, top, right and bottom."
        )


def _contradiction(judged: Glanced) -> str | None:
    """A base that is out of its depth is unsure, or reads the same in every image."""
    other = {}
    for sample, glance in judged:
        text, probability = max(glance.sights(), key=lambda s: s.probability * bool(folded(s.text)))
        # A label may leave out a unit or a prefix.
        part = len(ours := folded(sample.text)) > 2 and ours in folded(text)
        sure = probability >= _SURE and len(folded(text)) > 1  # any blot is some letter
        if sure and not part and similarity(sample.text, text) < ALIKE:
            other[sample.key] = text
    if len(other) < max(ENOUGH, len(judged) / 2) or len(set(map(folded, other.values()))) < 5:
        return None
    key, text = next(iter(other.items()))
    return f"the built-in base reads other texts, such as {text!r} in {key}"


def _form(labels: list[str], count: int) -> str | None:
    """`labels` are some of `count`."""
    if len(set(labels)) == 1:
        return "one text for all"
    if counting(labels, ENOUGH, share_seen=len(labels) / count) and len(set(labels)) == len(labels):
        return "a counter"
    for form, pattern in _FORMS.items():
        if sum(re.fullmatch(pattern, label) is not None for label in labels) > 0.8 * len(labels):
            return form
    return None


def _ignore_the_width(glanced: Glanced) -> bool:
    """Too long to fit, or unrelated to widths that differ much."""
    level = [(len(s.text), max(g.aspect, 1 / g.aspect)) for s, g in glanced]
    if statistics.median(aspect / length for length, aspect in level) < _CROWDED:
        return True
    lengths, aspects = zip(*level, strict=True)
    least, *_, most = statistics.quantiles(aspects, n=10)
    if most < 2 * least:
        return False
    with suppress(statistics.StatisticsError):  # the lengths are all one
        return statistics.correlation(lengths, aspects) < 0.2
    return True


def _remedy(source: Source) -> str:
    if source.by_name or "name_pattern" in source.uses:
        return "Say which part of a name is the text with convert.name_pattern, or add a label file"
    if "columns" in source.uses:
        return (
            "Say where the text is with convert.columns.text, convert.label_pattern or "
            "convert.name_pattern, or what class numbers mean with convert.classes"
        )
    return "Check convert.format, and for class numbers, convert.classes or convert.alphabet"


# MERGED pipeline.convert.other_readings: What else in a source could be its labels, and whether the images show that instead.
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


# MERGED pipeline.convert.damage: Labels that a script has padded, or that a spreadsheet has changed.
_FILLERS = "_#*$@~^"
_PARTLY = 0.3  # the similarity of a short label to its reading with the zeros
_EXPONENT = re.compile(r"\d[.,]\d+E[+-]\d+")
_AS_TEXT = "Restore the label file, and open its label column as text."


def find_filler(glanced: Glanced) -> str | None:
    """A convert.label_pattern that cuts off what brings the labels to one length, if none shows."""
    labels = [sample.text for sample, _ in glanced]
    if len(labels) < ENOUGH or len(set(map(len, labels))) > 1 or len(labels[0]) < 3:
        return None
    for end, form in (-1, "^(.+?){}*$"), (0, "^{}*(.+)"):
        symbol, count = Counter(label[end] for label in labels).most_common(1)[0]
        symbol = next((label[end] for label in labels if label[end] in _FILLERS), symbol)
        pattern = form.format(re.escape(symbol))
        padded = [(s.text, picked(pattern, s.text), g) for s, g in glanced if s.text[end] == symbol]
        if len(padded) < 2 or len({len(picked(pattern, label)) for label in labels}) == 1:
            continue
        readings = [(bare, glance.best(bare)[1]) for _, bare, glance in padded]
        if _mostly([read[end:][:1] == symbol for _, read in readings]):
            continue
        found = f"The labels are padded to one length with {symbol!r}, as in {padded[0][0]!r}"
        if symbol in _FILLERS:
            keeping = pattern_setting("label_pattern", "(.+)")
            log.warning("%s. It is cut off: if the images show it, set %s.", found, keeping)
            return pattern
        if count >= len(labels) / 4 and _mostly([folded(a) == folded(b) for a, b in readings]):
            cutting = pattern_setting("label_pattern", pattern)
            log.warning("%s. To cut it off, set %s.", found, cutting)
    return None


class SpreadsheetMarks:
    """Counted over all labels."""

    def __init__(self) -> None:
        self._kinds: Counter[str] = Counter()
        self._digit_lengths: Counter[int] = Counter()
        self._total = 0

    def add(self, text: str) -> None:
        self._total += 1
        if text.isdecimal():
            self._digit_lengths[len(text)] += 1
            self._kinds["leading zero"] += len(text) > 1 and text[0] == "0"
        elif "?" in text:
            self._kinds["question"] += 1
        elif text[0].isdecimal():
            self._kinds["point zero"] += text.endswith(".0") and text[:-2].isdecimal()
            self._kinds["exponent"] += _EXPONENT.fullmatch(text) is not None

    def warn(self, glanced: Glanced) -> None:
        if count := self._kinds["exponent"]:
            log.warning(
                "%d label(s) look like 1.23E+05, a spreadsheet's rounding. %s", count, _AS_TEXT
            )
        if self._kinds["point zero"] == self._total:
            log.warning(
                "Every label ends in .0. If the images do not, it came with saving. %s", _AS_TEXT
            )
        if lost := self._lost_zeros(glanced):
            log.warning("%s, a spreadsheet has dropped the leading zeros. %s", lost, _AS_TEXT)
        shown = (glance.best(s.text)[1] for s, glance in glanced if "?" in s.text)
        if (count := self._kinds["question"]) and not _mostly(["?" in read for read in shown]):
            log.warning(
                "%d label(s) hold a question mark. If their images show another character there, "
                "it was lost in saving: save the original as CSV UTF-8, or name the .xlsx file.",
                count,
            )

    def _lost_zeros(self, glanced: Glanced) -> str | None:
        if self._kinds["leading zero"] or not self._digit_lengths:
            return None
        numbers = [(s, *glance.best(s.text)) for s, glance in glanced if s.text[0].isdecimal()]
        legible = [(sample, folded(read)) for sample, alike, read in numbers if alike >= _PARTLY]
        longer = [s for s, read in legible if re.fullmatch(f"0+{folded(s.text)}", read)]
        if len(longer) >= max(2, 0.05 * len(legible)):
            return f"If {longer[0].key} shows a 0 before its label {longer[0].text}, as it seems to"
        # Of digit strings of one length, about a tenth begin with 0.
        longest = max(self._digit_lengths)
        if _mostly([read == folded(s.text) for s, read in legible if len(s.text) < longest]):
            return None
        short = 1 - self._digit_lengths[longest] / self._total
        if self._digit_lengths.total() == self._total and longest > 2 and 0.03 < short < 0.25:
            return (
                f"No label starts with 0, and {short:.0%} are shorter than {longest} digits. If "
                "their images start with 0"
            )
        return None


def _mostly(truths: list[bool]) -> bool:
    return 2 * sum(truths) > len(truths)
