"""Tracing a composed captcha's error to its source glyph, which many captchas share."""

from rapidfuzz.distance import Levenshtein

from glyphline.core.samples import glyphs_of


def blamed_glyph(key: str, label: str, reading: str) -> str | None:
    """The key of the first glyph that was misread. None if the sample is not composed."""
    if len(glyphs := glyphs_of(key)) != len(label):
        return None
    edits = Levenshtein.editops(label, reading)
    return next((glyphs[edit.src_pos] for edit in edits if edit.tag != "insert"), None)
