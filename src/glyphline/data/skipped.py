"""`skipped.csv`: every sample that was left out, and why."""

from collections import Counter
from pathlib import Path

from glyphline.data.sample import MISSING, Flaw, Line, Sample
from glyphline.data.summary import SKIPPED_FILE
from glyphline.errors import GlyphlineError
from glyphline.text import write_csv

COPY = "the same image is in another split"
WITHDRAWN = "the corrections file gives it no label"
_HARMLESS = (COPY, WITHDRAWN)  # nothing is lost unasked, so they do not count towards the limit


class Skipped:
    def __init__(self) -> None:
        self.causes: Counter[str] = Counter()
        self._rows: list[tuple[str, Flaw, Line | None]] = []

    def add(self, sample: Sample, flaw: Flaw) -> None:
        self._rows.append((sample.key, flaw, sample.line))
        self.causes[flaw.cause] += 1

    def too_many(self, total: int, max_fraction: float) -> bool:
        unusable = len(self._rows) - sum(self.causes[cause] for cause in _HARMLESS)
        return unusable + self.causes[WITHDRAWN] == total or unusable / total > max_fraction

    def failure(self, total: int, max_fraction: float) -> GlyphlineError:
        cause = max(self.causes, key=lambda cause: (cause not in _HARMLESS, self.causes[cause]))
        rows = (row for row in self._rows if row[1].cause == cause)
        key, flaw, line = min(rows, key=_in_source_order)
        place = f"{line.file}, line {line.number} (key {key})" if line and line.number else key
        if len(self._rows) == total:
            share, advice = "All", ""
        else:
            share = f"More than {max_fraction * 100:g}%"
            advice = (
                f" Mend them, or raise convert.max_skipped to have them listed in {SKIPPED_FILE}."
            )
        if cause == MISSING and line and self.causes[cause] > total / 2:
            advice = " Say where the images are with convert.images."
        return GlyphlineError(
            f"{share} of the {total:,} samples cannot be used. The commonest cause, as in "
            f"{place}: {flaw}.{advice}"
        )

    def save(self, folder: Path) -> None:
        rows = (
            (key, flaw, line.file if line else "", (line and line.number) or "")
            for key, flaw, line in sorted(self._rows, key=_in_source_order)
        )
        write_csv(folder / SKIPPED_FILE, ("key", "reason", "file", "line"), rows)


def _in_source_order(row: tuple[str, Flaw, Line | None]) -> tuple[str, int, str]:
    key, _, line = row
    return (line.file, line.number or 0, key) if line else ("", 0, key)
