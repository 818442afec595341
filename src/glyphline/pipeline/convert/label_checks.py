"""Marking the samples whose labels cannot be learnt."""

import re
from collections.abc import Callable

from glyphline.core.labels import MAX_LENGTH, NOT_TEXT, UNREADABLE
from glyphline.core.samples import SkipReason
from glyphline.pipeline.convert.skipped import NO_LABEL
from glyphline.sources.source import DATE_MARK, DISOWNED, Sample

_JSON = re.compile(r'\[?\s*\{\s*"\w+"\s*:')
_SPREADSHEET_ERROR = re.compile(r"#(NAME\?|REF!|VALUE!|DIV/0!|NUM!|N/A)")


def with_clean_label(sample: Sample, clean: Callable[[str], str], alphabet: str | None) -> Sample:
    """`sample` with its label tidied, or with a reason to skip it in place of its image."""
    if isinstance(sample.image, SkipReason):
        return sample
    text = clean(sample.text)
    if reason := _skip_reason(text, alphabet):
        return sample._replace(image=reason)
    return sample if text == sample.text else sample._replace(text=text)


def _skip_reason(text: str, alphabet: str | None) -> SkipReason | None:
    if not text:
        return SkipReason(NO_LABEL)
    if len(text) > MAX_LENGTH:
        return SkipReason(f"the label is longer than {MAX_LENGTH} characters")
    if text.upper() == DATE_MARK:
        return SkipReason("the spreadsheet took the label for a date, so type it again as text")
    if text == UNREADABLE:
        return SkipReason(DISOWNED)
    if NOT_TEXT.search(text):
        return SkipReason("the label holds a control character, or bytes that are not text")
    if _JSON.match(text):
        return SkipReason(
            "the label is a JSON document, so pick its text with convert.label_pattern"
        )
    if _SPREADSHEET_ERROR.fullmatch(text.upper()):
        return SkipReason("the label is a spreadsheet's error value", text)
    if alphabet and (stray := next((symbol for symbol in text if symbol not in alphabet), None)):
        detail = f"{stray!r}, which is not in convert.alphabet"
        return SkipReason("the label has a stray symbol", detail)
    return None
