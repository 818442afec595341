"""What `convert` found in the labels and images, and what to do about it."""

import json
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel

from glyphline.files.spreadsheets import read_csv, unescape

SKIPPED_FILE = "skipped.csv"
DUPLICATES_FILE = "duplicates.csv"
SHEET_FILE = "samples.png"
SKIPPED_COLUMNS = ("key", "reason", "file", "line")
DUPLICATES_COLUMNS = ("key", "text", "split", "group", "conflict")
WITHDRAWN = "the corrections file gives it no label"  # stored, and read back: it cannot change

_CORRECTED_FILE = "corrected.json"
_MAX_LISTED = 12


class Summary(BaseModel):
    """Of the source's samples that were kept: the glyphs, when captchas are composed."""

    source: str  # what it was read as
    samples: int
    sizes: tuple[int, int, int, int]  # min and max width, then height, before resizing
    lengths: dict[int, int]
    symbols: dict[str, int]
    rare: str
    copies: int
    conflicts: int
    conflict_example: list[tuple[str, str]]
    skipped: dict[str, int]  # by cause
    advice: list[str]

    def lines(self, folder: Path) -> list[str]:
        min_width, max_width, min_height, max_height = self.sizes
        size = f"{_span(min_width, max_width)} wide, {_span(min_height, max_height)} high"
        lengths = [f"{length} ({count:,})" for length, count in self.lengths.items()]
        rare = [f"{symbol!r} ({self.symbols.get(symbol, 0)})" for symbol in self.rare]
        lines = [
            f"Source images: {self.samples:,}, {size}.",
            f"Label lengths: {listed(lengths)}.",
            f"Rare characters: {listed(rare) or 'none'}.",
            f"Duplicate images: {self.copies:,}. With conflicting labels: {self.conflicts:,}.",
        ]
        if self.conflict_example:
            labels = " but ".join(f"{key} is {text!r}" for key, text in self.conflict_example)
            lines.append(f"  {labels}.")
        if self.copies:
            lines.append(f"  See {folder / DUPLICATES_FILE}.")
        if self.skipped:
            lines.append(f"Skipped {sum(self.skipped.values()):,}: see {folder / SKIPPED_FILE}.")
            lines += [f"  {count:,}: {cause}" for cause, count in self.skipped.items()]
        lines.append(f"Check the labels against their images in {folder / SHEET_FILE}.")
        return lines + [f"Suggestion: {advice}" for advice in self.advice]


def withdrawn_keys(folder: Path) -> list[str]:
    """Of the samples that corrections left out."""
    rows = read_csv(folder / SKIPPED_FILE, SKIPPED_COLUMNS) or []
    return [unescape(key) for key, reason, *_ in rows if reason == WITHDRAWN]


def save_old_texts(folder: Path, old_texts: Mapping[str, str]) -> None:
    if old_texts:
        text = json.dumps(old_texts, indent=2, sort_keys=True)
        (folder / _CORRECTED_FILE).write_bytes(text.encode() + b"\n")


def load_old_texts(folder: Path) -> dict[str, str]:
    """By key, the source's own label of each sample that corrections changed or left out."""
    return json.loads(file.read_bytes()) if (file := folder / _CORRECTED_FILE).is_file() else {}


def listed(items: list[str]) -> str:
    more = f" and {len(items) - _MAX_LISTED} more" if len(items) > _MAX_LISTED else ""
    return ", ".join(items[:_MAX_LISTED]) + more


def _span(low: int, high: int) -> str:
    return str(low) if low == high else f"{low} to {high}"
