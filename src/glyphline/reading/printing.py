"""`predict`'s three ways of printing a reading."""

import csv
import io
import json
import re
import sys
from collections.abc import Callable

from glyphline.files.spreadsheets import escape
from glyphline.reading.result import Reading, as_json

Printer = Callable[[str, Reading], None]

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def text_printer(ranked: bool) -> Printer:
    """`ranked` asks for every alternative, here and below."""

    def show(path: str, reading: Reading) -> None:
        marks = ["no fit"] if not reading.fits else ["doubtful"] * reading.doubtful
        for text, confidence in _rows(reading, ranked):
            print(visible(path), visible(text), f"{confidence:.3f}", *marks, sep="\t")

    return show


def json_printer(ranked: bool) -> Printer:
    def show(path: str, reading: Reading) -> None:
        print(json.dumps({"path": path} | as_json(reading, alternatives=ranked)))

    return show


class CsvPrinter:
    def __init__(self, ranked: bool, all_rows: bool, for_spreadsheet: bool) -> None:
        self._ranked, self._all_rows, self._numbers = ranked, all_rows, for_spreadsheet
        self._writer = csv.writer(sys.stdout, lineterminator="\n")
        if for_spreadsheet:  # without a byte order mark, Excel garbles everything but ASCII
            if isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
            sys.stdout.write("\ufeff")
        extra = [*["rank"] * ranked, *["error"] * all_rows]
        self._writer.writerow(["path", "text", "confidence", "fits", "doubtful", *extra])

    def __call__(self, path: str, reading: Reading) -> None:
        flags = [str(flag).lower() for flag in (reading.fits, reading.doubtful)]
        for rank, (text, confidence) in enumerate(_rows(reading, self._ranked), start=1):
            cells = [self._cell(path), self._cell(text), f"{confidence:.6f}", *flags]
            self._writer.writerow([*cells, *[rank] * self._ranked, *[""] * self._all_rows])

    def failure(self, path: str, cause: str) -> None:
        cells = [self._cell(path), "", "", "false", "true", *[""] * self._ranked]
        self._writer.writerow([*cells, self._cell(cause)])

    def _cell(self, text: str) -> str:
        # With this line end, the writer would not quote a carriage return.
        return escape(text.replace("\r", r"\r"), self._numbers)


def print_json_failure(path: str, cause: str) -> None:
    print(json.dumps({"path": path, "error": cause}))


def print_text_failure(path: str, cause: str) -> None:
    print(visible(path), "", "", f"error: {visible(cause)}", sep="\t")


def visible(text: str) -> str:
    """A tab or an escape in a file's name must not break the line, or steer the terminal."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def _rows(reading: Reading, ranked: bool) -> list[tuple[str, float]]:
    best = reading.text, reading.confidence
    return [best, *reading.alternatives[1:]] if ranked else [best]
