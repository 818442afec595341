"""The sheets of an Excel workbook, as the text that their cells show."""

import re
import warnings
import zipfile
from typing import Any

from glyphline.core.errors import GlyphlineError
from glyphline.sources.archive import UnreadableFileError
from glyphline.sources.entry import Entry
from glyphline.sources.source import DATE_MARK
from glyphline.sources.table import Row

WORKBOOK_SUFFIXES = ".xlsx", ".xlsm"

_MAX_UNPACKED_BYTES, _MAX_COLUMNS = 2**28, 64
_PLAIN_NUMBER = re.compile(r"(0+)(?:\.(0+))?")  # a number format, such as 000000 or 0.00


def read_sheets(file: Entry) -> dict[str, list[Row]]:
    """By name, without hidden sheets and empty rows. A date is given as `DATE_MARK`."""
    import openpyxl

    try:
        with file.open() as stream, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of styles and extensions that it does not keep
            unpacked = sum(part.file_size for part in zipfile.ZipFile(stream).infolist())
            if unpacked > _MAX_UNPACKED_BYTES:
                raise UnreadableFileError(file, "unpacked, it is past the limit of 256 MiB")
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            return {s.title: _rows(s) for s in book.worksheets if s.sheet_state == "visible"}
    except GlyphlineError:
        raise
    except Exception as error:  # of zip, XML and openpyxl, which have no common base
        raise UnreadableFileError(file, "it is damaged or locked, so save it again") from error


def _rows(sheet: Any) -> list[Row]:
    sheet.reset_dimensions()  # some writers state them wrongly
    rows = []
    for number, found in enumerate(sheet.iter_rows(max_col=_MAX_COLUMNS), 1):
        cells = list(map(_shown, found))
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append(Row(number, cells))
    return rows


def _shown(cell: Any) -> str:
    if (value := cell.value) is None or isinstance(value, str):
        return (value or "").strip()
    if isinstance(value, bool):
        return str(value).upper()
    if not isinstance(value, int | float):
        return DATE_MARK
    if digits := _PLAIN_NUMBER.fullmatch(cell.number_format):
        return f"{value:0{len(digits[0])}.{len(digits[2] or '')}f}"
    return f"{value:.15g}".upper()
