"""Tidying labels, and marking the samples whose labels cannot be learnt."""

import re
import unicodedata
from collections.abc import Callable

from glyphline.data.sample import Flaw, Sample
from glyphline.data.settings import ConvertSettings

MAX_LENGTH = 256

_FOLDS: dict[str, Callable[[str], str]] = {"keep": str, "lower": str.lower, "upper": str.upper}
# What copying and pasting leaves in text, and no image shows: marks of no width, and odd spaces.
_UNSEEN = {
    **dict.fromkeys(map(ord, "\u200b\u200e\u200f\u202a\u202c\u2060\ufeff\xad")),
    **dict.fromkeys(map(ord, "\xa0\u2009\u202f\u3000"), " "),
}
_NOT_TEXT = re.compile(r"[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffd]")
_JSON = re.compile(r'\[?\s*\{\s*"\w+"\s*:')
_SPREADSHEET_ERROR = re.compile(r"#(NAME\?|REF!|VALUE!|DIV/0!|NUM!|N/A)")


def with_clean_label(sample: Sample, settings: ConvertSettings) -> Sample:
    """`sample` with its label tidied, or with a flaw in place of its image."""
    if isinstance(sample.image, Flaw):
        return sample
    text = clean_text(sample.text, settings)
    if flaw := _flaw(text, settings.alphabet):
        return sample._replace(image=flaw)
    return sample if text == sample.text else sample._replace(text=text)


def clean_text(label: str, settings: ConvertSettings) -> str:
    text = _FOLDS[settings.label_case](label)
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_UNSEEN))  # macOS splits accents off
    return "".join(text.split()) if settings.drop_spaces else text.strip()


def _flaw(text: str, alphabet: str | None) -> Flaw | None:
    if not text:
        return Flaw("the label is empty")
    if len(text) > MAX_LENGTH:
        return Flaw(f"the label is longer than {MAX_LENGTH} characters")
    if _NOT_TEXT.search(text):
        return Flaw("the label holds a control character, or bytes that are not text")
    if _JSON.match(text):
        return Flaw("the label is a JSON document, not a line of text")
    if _SPREADSHEET_ERROR.fullmatch(text.upper()):
        return Flaw("the label is a spreadsheet's error value", text)
    if alphabet and (stray := next((symbol for symbol in text if symbol not in alphabet), None)):
        return Flaw("the label has a stray symbol", f"{stray!r}, which is not in convert.alphabet")
    return None
