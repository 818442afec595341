"""Text files as people save them, and CSV files that a spreadsheet can safely open."""

import codecs
import csv
import logging
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from glyphline.errors import GlyphlineError

log = logging.getLogger(__name__)

# What Windows and its spreadsheets write. Labels are too unlike prose to choose among more.
_LIKELY = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1250", "cp1251", "gb18030", "big5", "cp932", "cp949"),
)
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_FORMULA = re.compile(r"(?![+-][\d.]+$)'*[=+\-@\t\r]")


def unicode_text(data: bytes) -> str | None:
    """The text of UTF-8, UTF-16 or UTF-32 bytes; None for any other encoding."""
    wide = data.startswith(_BYTE_ORDER_MARKS[1:]) or data.count(0, 0, 64) > min(len(data), 64) / 4
    try:
        return data.decode(guess_encoding(data) if wide else "utf-8-sig")
    except UnicodeError:
        return None


def guess_encoding(data: bytes) -> str:
    import chardet  # only now: most files are UTF-8

    # The detector reads only the start, and long stretches of ASCII tell it nothing.
    telling = data if 0 in data[:64] else re.sub(rb"([\0-\x7f]{40})[\0-\x7f]++", rb"\1", data)
    return chardet.detect(telling, include_encodings=_LIKELY)["encoding"] or "cp1252"


def decode_text(data: bytes, name: object, encoding: str | None = None) -> str:
    """`data` with `\\n` for each line end. A guess at its encoding is reported."""
    trusted = encoding is None or data.startswith(_BYTE_ORDER_MARKS)
    text = unicode_text(data) if trusted else None
    if text is None:
        chosen = encoding or guess_encoding(data)
        try:
            text = data.decode(chosen)
        except UnicodeError as error:
            raise GlyphlineError(
                f"{name} is neither UTF-8 nor {chosen} text. Save it as UTF-8."
            ) from error
        if not encoding:
            warn_of_guess(name, chosen, text)
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "")


def warn_of_guess(name: object, encoding: str, text: str) -> None:
    word = re.search(r"\w{0,8}[^\0-\x7f]\S{0,8}", text)
    log.warning(
        "%s is not UTF-8. Read as %s, it holds %r. If that is wrong, save it as UTF-8, or for "
        "labels set convert.encoding.",
        name,
        encoding,
        word[0] if word else text[:20],
    )


def guarded(cell: object) -> object:
    """A cell that a spreadsheet would run as a formula gets `'` before it."""
    return f"'{cell}" if is_formula(str(cell)) else cell


def write_csv(
    path: Path,
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    guard: Callable[[object], object] = guarded,
    encoding: str = "utf-8",
) -> None:
    with path.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        for row in rows:
            writer.writerow(map(guard, row))


def is_formula(cell: str) -> bool:
    return _FORMULA.match(cell) is not None


def unquoted(line: str) -> str:
    """A line that a spreadsheet or a file manager has put in double quotes, without them."""
    quoted = len(line) > 1 and line[0] == line[-1] == '"'
    return line[1:-1].replace('""', '"') if quoted else line


def unguarded(cell: str) -> str:
    """Undo the ways of keeping a cell text in a spreadsheet: `'=1+1` and `="007"`."""
    if cell.startswith("'") and is_formula(cell):
        return cell[1:]
    return cell[2:-1] if len(cell) > 3 and cell.startswith('="') and cell.endswith('"') else cell
