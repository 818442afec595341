"""`skipped.csv`: every sample that was left out, and why."""

import csv
from collections import Counter
from pathlib import Path

from glyphline.errors import GlyphlineError

FILE = "skipped.csv"


class Skipped:
    def __init__(self, total: int, max_fraction: float) -> None:
        self.rows: list[tuple[str, str]] = []
        self._total = total
        self._max_fraction = max_fraction

    def add(self, key: str, reason: str) -> None:
        """Note one sample, and give up as soon as there are too many."""
        self.rows.append((key, reason))
        if len(self.rows) / self._total > self._max_fraction:
            advice = "Mend them, or raise convert.max_skipped."
            raise self._failure(f"More than {self._max_fraction * 100:g}%", advice)
        if len(self.rows) == self._total:
            raise self._failure("All", "Mend them.")

    def save(self, folder: Path) -> None:
        with (folder / FILE).open("w", encoding="utf-8", newline="") as file:
            rows = [(_as_text(key), reason) for key, reason in sorted(self.rows)]
            csv.writer(file).writerows([("key", "reason"), *rows])

    def _failure(self, share: str, advice: str) -> GlyphlineError:
        reason = Counter(reason for _, reason in self.rows).most_common(1)[0][0]
        key = next(key for key, its_reason in self.rows if its_reason == reason)
        return GlyphlineError(
            f"{share} of the {self._total:,} samples cannot be used. The commonest cause, as in "
            f"{key}: {reason}. {advice}"
        )


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from running a cell as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
