"""CSV files whose text stays text in a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

_Rows = Iterable[Sequence[object]]
_FORMULA = re.compile(r"(?![+-][\d.]+$)'*[=+\-@\t\r]")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_REWRITTEN = re.compile(
    rf"""(?!0$|-?[1-9]\d{{0,10}}$)  # short whole numbers come back as they were
    (?:[-+(]?[$€£¥]?[\d.,:/ -]*\d[\d.,:/ -]*(?:e[-+]?\d+|[%$€)]|[ap]m?)?
    |(?:\d+[-/ ]?)?{_MONTH}[-/ ]?\d+|\d+[-/ ]?{_MONTH}|true|false)""",
    re.VERBOSE | re.IGNORECASE,
)


def write_csv(
    path: Path, header: Sequence[str], rows: _Rows, numbers: bool = False, encoding: str = "utf-8"
) -> None:
    with path.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        for row in rows:
            writer.writerow(escape(c, numbers) if isinstance(c, str) else c for c in row)


def read_csv(path: Path, header: Sequence[str]) -> list[list[str]] | None:
    """The rows that `write_csv` wrote, as they stand. None if the file has another form."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            rows = list(csv.reader(file))
    except (OSError, csv.Error):
        return None
    fits = rows[:1] == [list(header)] and all(len(row) == len(header) for row in rows)
    return rows[1:] if fits else None


def escape(cell: str, numbers: bool = False) -> str:
    """`'` goes before a formula and, with `numbers`, before whatever else would be changed."""
    return f"'{cell}" if _FORMULA.match(cell) or (numbers and _is_number(cell)) else cell


def unescape(cell: str) -> str:
    """For any file: `'=1+1` and `="007"` are ways of keeping a cell text."""
    if cell.startswith("'") and _FORMULA.match(cell):
        return cell[1:]
    return cell[2:-1] if len(cell) > 3 and cell.startswith('="') and cell.endswith('"') else cell


def unescape_number(cell: str) -> str:
    """After `unescape`, for a file that was written with `numbers`, and in which a user types."""
    rest = cell.removeprefix("'")
    return rest if not _FORMULA.match(cell) and (_is_number(rest) or rest.isdecimal()) else cell


def unquoted(line: str) -> str:
    """A line that a spreadsheet or a file manager has put in double quotes, without them."""
    quoted = len(line) > 1 and line[0] == line[-1] == '"'
    return line[1:-1].replace('""', '"') if quoted else line


def number_behind(text: str, *candidates: str) -> str | None:
    """The one of `candidates` that a spreadsheet would have turned into `text`: 007 for 7."""
    for candidate in filter(_is_rewritten, candidates):
        try:
            ours, theirs = (float(number.replace(",", ".")) for number in (text, candidate))
        except ValueError:
            continue
        rounded = "E+" in text and abs(ours - theirs) <= 0.01 * abs(theirs)
        if candidate != text and (ours == theirs or rounded):
            return candidate
    return None


def _is_rewritten(cell: str) -> bool:
    """Whether a spreadsheet would take it for a number, a date or a truth value, and change it."""
    return _REWRITTEN.fullmatch(cell) is not None


def _is_number(cell: str) -> bool:
    bare = cell.lstrip("'")
    return _is_rewritten(bare) or (bare != cell and bare.isdecimal())
