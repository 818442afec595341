"""A source's final labels: read, corrected, cleaned, and checked against a few of the images."""

import logging
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from glyphline.core.errors import GlyphlineError
from glyphline.core.labels import clean_text, picked
from glyphline.pipeline.convert.corrections import Corrections, check_place
from glyphline.pipeline.convert.damage import find_filler
from glyphline.pipeline.convert.glances import Glanced, glance_at
from glyphline.pipeline.convert.groups import grouping
from glyphline.pipeline.convert.label_checks import with_clean_label
from glyphline.pipeline.convert.other_readings import better_reading
from glyphline.pipeline.convert.plausibility import check_labels
from glyphline.pipeline.convert.selection import Selection, wanted_keys
from glyphline.pipeline.convert.settings import ConvertSettings
from glyphline.pipeline.convert.skipped import NO_LABEL, Skipped
from glyphline.sources.source import Sample, Source

log = logging.getLogger(__name__)


class Labelled(NamedTuple):
    source: Source
    selection: Selection
    skipped: Skipped
    glanced: Glanced
    old_texts: dict[str, str]  # by key, the source's labels that corrections have replaced


def labelled(source: Source, settings: ConvertSettings) -> Labelled:
    explicit = settings.says_where_the_text_is or not settings.source
    found = _select(source, settings, settings.label_pattern)
    may_choose = settings.check_labels and not explicit
    if settings.label_pattern is None and (pattern := find_filler(found.glanced)):
        found = _select(source, settings, pattern)
    elif may_choose and (better := better_reading(source, found.glanced)):
        found = _select(better, settings, None)
    if settings.check_labels:
        check_labels(found.source, found.glanced, found.selection.usable.total(), explicit)
    if blank := found.skipped.causes[NO_LABEL]:
        log.warning("%s sample(s) have no label yet, and are left out.", f"{blank:,}")
    examples = (f"{sample.key} reads {sample.text!r}" for sample in found.selection.first)
    log.info("For example: %s.", ", ".join(examples))
    return found


def _select(source: Source, settings: ConvertSettings, pattern: str | None) -> Labelled:
    clean = partial(clean_text, label_case=settings.label_case, drop_spaces=settings.drop_spaces)
    if pattern:
        whole = source.samples
        source = replace(
            source, samples=lambda: (s._replace(text=picked(pattern, s.text)) for s in whole())
        )
    keys, corrections = wanted_keys(settings.keys, settings.encoding), None
    if path := settings.corrections:
        check_place(path.expanduser(), settings.source)
        corrections = Corrections(path, settings.encoding, clean, settings.compose.enabled)
        corrections.match(source)

    grouped, skipped = grouping(source, settings.group), Skipped()

    def relabel(sample: Sample) -> Sample:
        corrected = corrections.applied_to(sample) if corrections else sample
        return grouped(with_clean_label(corrected, clean, settings.alphabet))

    selection = Selection(source, keys, settings.limit, relabel, skipped)
    if not selection.total:
        raise GlyphlineError(f"{settings.source or 'The source'} holds no samples.")
    if not selection.first:
        raise skipped.failure(selection.total, settings.max_skipped)
    old_texts = corrections.old_texts if corrections else {}
    return Labelled(source, selection, skipped, glance_at(selection.drawn), old_texts)
