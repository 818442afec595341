"""Labelled lines that look like photographs, or whole meters, repeatable from a seed."""

import json
import random
import re
import string
import unicodedata
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any

import joblib
from pydantic import Field, field_validator

from glyphline.core.errors import GlyphlineError
from glyphline.core.labels import reordered
from glyphline.core.progress import progress
from glyphline.core.settings import Settings
from glyphline.render.layout import STYLES, Style
from glyphline.render.renderer import Renderer
from glyphline.render.scenes import meter
from glyphline.render.texts import PRINTABLE, PatternTexts

_LABELS_FILE = "labels.jsonl"  # which, unlike a file's name, can hold any symbol
_IMAGES_PER_TASK = 250
_DEFAULT_ALPHABET, _DEFAULT_PATTERN = string.digits + string.ascii_uppercase, ".{3,8}"
_MAX_TRIES = 200  # to find a text that the styles can show


class RenderedSettings(Settings):
    count: int = Field(10_000, ge=1)
    alphabet: str | None = Field(None, min_length=1)
    pattern: str | None = Field(None, min_length=1)
    styles: tuple[Style, ...] | None = Field(None, min_length=1)
    fonts: Path | None = None
    height: int = Field(32, ge=16, le=256)
    photographs: bool = False
    seed: int = Field(0, ge=0)

    @field_validator("styles", mode="before")
    @classmethod
    def _as_a_list(cls, styles: Any) -> Any:
        listed = isinstance(styles, str)
        return styles.lower().strip("[]").replace(",", " ").split() if listed else styles


def write_rendered(folder: Path, settings: RenderedSettings) -> int:
    """Write the numbered `images` on all cores, and their labels. Returns their number."""
    _renderer_and_texts(settings)  # so that bad settings fail before any worker starts
    (folder / "images").mkdir()
    numbers, each = range(settings.count), _IMAGES_PER_TASK // (10 if settings.photographs else 1)
    tasks = [
        joblib.delayed(_render)(folder, numbers[start : start + each], settings)
        for start in numbers[::each]
    ]
    pool = joblib.Parallel(min(joblib.cpu_count(), len(tasks)), "loky", return_as="generator")
    with (
        progress("rendering", settings.count) as update,
        (folder / _LABELS_FILE).open("w", encoding="utf-8", newline="\n") as labels,
    ):
        for done, rows in pool(tasks):
            labels.writelines(rows)
            update(done)
    return settings.count


def _render(folder: Path, numbers: range, settings: RenderedSettings) -> tuple[int, list[str]]:
    (renderer, texts), rows = _renderer_and_texts(settings), []
    for number in numbers:
        rng = random.Random(f"{settings.seed}/{number}")  # for each image, whichever core draws it
        text = _drawable_text(renderer, texts, rng)
        if settings.photographs:
            image = meter(reordered(text), renderer, rng)
            image.save(folder / (name := f"images/{number:06}.jpg"), quality=90)
        else:
            image = renderer.draw(reordered(text), rng, settings.height, 3)
            image.save(folder / (name := f"images/{number:06}.png"), compress_level=1)
        rows.append(json.dumps({"image": name, "text": text}, ensure_ascii=False) + "\n")
    return numbers.stop, rows


@cache
def _renderer_and_texts(settings: RenderedSettings) -> tuple[Renderer, PatternTexts]:
    renderer = Renderer([settings.fonts] if settings.fonts else [], settings.styles or STYLES)
    pattern = settings.pattern or _DEFAULT_PATTERN
    drawable = renderer.fonts.symbols
    default = PRINTABLE + _named_in(pattern, drawable) if settings.pattern else _DEFAULT_ALPHABET
    symbols = sorted(set(unicodedata.normalize("NFC", settings.alphabet or default)))
    if lacking := [s for s in symbols if s not in drawable or not s.isprintable()]:
        raise GlyphlineError(
            f"No font has {''.join(lacking[:20])!r}. Name one that does, or a folder of them, in "
            "prepare.rendered.fonts."
        )
    return renderer, PatternTexts(pattern, "".join(symbols))


def _named_in(pattern: str, drawable: Collection[str]) -> str:
    """A pattern's own symbols, and those within its ranges that a font has."""
    text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda escape: chr(int(escape[1], 16)), pattern)
    ranges = re.findall(r"(.)-(.)", "".join(re.findall(r"\[.*?\]", text)))
    within = (s for s in drawable if any(first < s < last for first, last in ranges))
    return text + "".join(filter(str.isprintable, within))


def _drawable_text(renderer: Renderer, texts: PatternTexts, rng: random.Random) -> str:
    for _ in range(_MAX_TRIES):
        # A space at an end cannot be seen.
        if (text := texts.draw(rng)) == text.strip() and renderer.styles_for(text):
            return text
    raise GlyphlineError(
        f"prepare.rendered.styles cannot show such texts as {text!r}. The styles segments and "
        "drum show only numbers, and dots shows only ASCII. Add a style, or narrow the alphabet "
        "or the pattern."
    )
