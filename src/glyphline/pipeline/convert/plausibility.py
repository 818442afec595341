"""Whether labels can be their images' text, whichever reader gave them."""

import logging
import re
import statistics
from contextlib import suppress

from glyphline.core.errors import GlyphlineError
from glyphline.pipeline.convert.glances import (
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
from glyphline.sources.serial_names import counting
from glyphline.sources.source import Source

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
