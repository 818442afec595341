"""Whether labels can be their images' text, whichever reader gave them."""

import logging
import posixpath
import re
import statistics
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from glyphline.core.errors import GlyphlineError
from glyphline.pipeline.convert.glances import ALIKE, Glanced, folded, is_legible, similarity
from glyphline.sources.entry import Entry
from glyphline.sources.serial_names import counting
from glyphline.sources.source import Sample, Source

log = logging.getLogger(__name__)

_ENOUGH, _JUDGED, _SHOWN = 8, 32, 3
_UNRELATED, _RELATED = 0.3, 0.4  # mean similarities
_SURE = 0.5
_CROWDED = 0.2  # a character's width, in heights of its image
_NAME_PATTERNS = (
    "(.+)",
    "^([^_]+)_",
    "^[^_]*_(.+)",
    "_([^_]+)$",
    "_([^_]+)_",
    "^([^-]+)-",
    "-([^-]+)$",
)
_FOLDERS = "convert.format=folders"
_FORMS = {
    "hashes": r"(?=.*\d)(?=.*[a-f])[0-9a-f]{8,}(?:-[0-9a-f]{4,})*",
    "times": r"\D*(?:\d{4}-?\d\d-?\d\d[ T_-]?\d\d[:.-]?\d\d.*|1\d{9}(?:\.?\d{3,9})?)",
    "coordinates or class numbers": r"\W*(?:[\d.]+[^\w.]+){3,}[\d.]+\W*",
}


def better_reading(source: Source, glanced: Glanced) -> Source | None:
    """The source with other labels, if the images plainly show those: a column's, or a name's."""
    judged = _some(glanced)
    own = _agreement(judged)
    if len(judged) < _ENOUGH or own >= (0.9 if source.by_name else _RELATED):
        return None
    options = [dict(_others(sample)) for sample, _ in judged]
    scores = {
        setting: statistics.fmean(
            glance.best(texts.get(setting, ""))[0]
            for (_, glance), texts in zip(judged, options, strict=True)
        )
        for setting in {setting: None for texts in options for setting in texts}
    }
    setting = max(scores, key=scores.__getitem__, default="")
    score = scores.get(setting, 0)
    if score < max(_RELATED, own + (0.1 if score > 0.9 else 0.3)):
        return None
    sample, texts = judged[0][0], options[0]
    log.warning(
        "Chose %s: that is what the images show, as %s has %r and not %r.",
        *(setting, sample.key, texts.get(setting, ""), sample.text),
    )

    def samples() -> Iterator[Sample]:
        return (s._replace(text=dict(_others(s)).get(setting, "")) for s in source.samples())

    description = f"{source.description}, but with {setting}"
    return replace(source, description=description, samples=samples, doubt=None)


def check_labels(source: Source, glanced: Glanced, count: int, explicit: bool) -> None:
    """Stops at labels that are plainly wrong, unless the user has said where they are."""
    judged = _some([pair for pair in glanced if is_legible(pair[0].text)])
    agreement = _agreement(judged)
    if source.doubt and not (len(judged) >= _ENOUGH and agreement >= ALIKE):
        raise GlyphlineError(source.doubt)
    if len(glanced) < _ENOUGH or agreement >= _RELATED:
        return
    form = _form([sample.text for sample, _ in glanced], count)
    evidence = _contradiction(judged) if agreement < _UNRELATED else None
    if form and not evidence and _ignore_the_width(glanced):
        evidence = "their lengths do not suit the images' widths"
    if not (form or evidence):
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


def _some(glanced: Glanced) -> Glanced:
    return glanced[:: -(-len(glanced) // _JUDGED) or 1]


def _agreement(judged: Glanced) -> float:
    return statistics.fmean([glance.best(sample.text)[0] for sample, glance in judged] or [0])


def _others(sample: Sample) -> Iterator[tuple[str, str]]:
    yield from sample.others
    if isinstance(sample.image, Entry) and not sample.box:
        folder, name = posixpath.split(posixpath.splitext(sample.image.path)[0])
        for pattern in _NAME_PATTERNS:
            if match := re.search(pattern, name):
                yield f"convert.name_pattern='{pattern}'", match[1]
        yield _FOLDERS, posixpath.basename(folder)


def _contradiction(judged: Glanced) -> str | None:
    """A base that is out of its depth is unsure, or reads the same in every image."""
    sure = {}
    for sample, glance in judged:
        text, probability = max(glance.sights(), key=lambda s: s.probability * bool(folded(s.text)))
        # A label may leave out a unit or a prefix.
        part = len(ours := folded(sample.text)) > 2 and ours in folded(text)
        if probability >= _SURE and len(folded(text)) > 1 and not part:  # any blot is some letter
            sure[sample.key] = text if similarity(sample.text, text) < ALIKE else None
    other = {key: text for key, text in sure.items() if text}
    if len(other) < max(_ENOUGH, len(judged) / 2) or len(set(map(folded, other.values()))) < 5:
        return None
    key, text = next(iter(other.items()))
    return f"the built-in base reads other texts, such as {text!r} in {key}"


def _form(labels: list[str], count: int) -> str | None:
    """`labels` are some of `count`."""
    if len(set(labels)) == 1:
        return "one text for all"
    if counting(labels, _ENOUGH, share_seen=len(labels) / count) and len(set(labels)) == len(
        labels
    ):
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
            "Name the text's column with convert.columns.text, the characters of class numbers "
            "with convert.classes, or the text in the images' names with convert.name_pattern"
        )
    return "Check convert.format, and for class numbers, convert.classes or convert.alphabet"
