"""`predict`'s three ways of printing a reading."""

import csv
import io
import json
import re
import sys
from collections.abc import Callable, Sequence

from glyphline.files.spreadsheets import escape
from glyphline.images.boxes import CORNER_COLUMNS
from glyphline.reading.result import NOT_FOUND, Reading, all_as_json

Printer = Callable[[str, Sequence[Reading]], None]  # an image without a text has no reading

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_LAST_COLUMNS = "reason", *CORNER_COLUMNS


def text_printer(ranked: bool) -> Printer:
    """`ranked` asks for every alternative, here and below."""

    def show(path: str, readings: Sequence[Reading]) -> None:
        for reading in readings or [NOT_FOUND]:
            marks = ["no fit"] if not reading.fits else ["doubtful"] * reading.doubtful
            if reading.box:  # as --box takes it
                marks = ["".join(marks), ",".join(_box_cells(reading))]
            if reading.reason in ("unfamiliar", "cut_off"):  # the confidence shows the others
                marks.append(reading.reason)
            for text, confidence in _rows(reading, ranked):
                print(visible(path), visible(text), f"{confidence:.3f}", *marks, sep="\t")

    return show


def json_printer(ranked: bool, every: bool) -> Printer:
    def show(path: str, readings: Sequence[Reading]) -> None:
        print(json.dumps({"path": path} | all_as_json(readings, every, True, ranked)))

    return show


class CsvPrinter:
    def __init__(self, ranked: bool, all_rows: bool, for_spreadsheet: bool) -> None:
        self._ranked, self._all_rows, self._numbers = ranked, all_rows, for_spreadsheet
        self._writer = csv.writer(sys.stdout, lineterminator="\n")
        if for_spreadsheet:  # without a byte order mark, Excel garbles everything but ASCII
            if isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
            sys.stdout.write("\ufeff")
        extra = [*["rank"] * ranked, *["error"] * all_rows, *_LAST_COLUMNS]
        self._writer.writerow(["path", "text", "confidence", "fits", "doubtful", *extra])

    def __call__(self, path: str, readings: Sequence[Reading]) -> None:
        for reading in readings or [NOT_FOUND]:
            flags = [str(flag).lower() for flag in (reading.fits, reading.doubtful)]
            last = [*[""] * self._all_rows, reading.reason, *_box_cells(reading)]
            for rank, (text, confidence) in enumerate(_rows(reading, self._ranked), start=1):
                cells = [self._cell(path), self._cell(text), f"{confidence:.6f}", *flags]
                self._writer.writerow([*cells, *[rank] * self._ranked, *last])

    def failure(self, path: str, cause: str) -> None:
        cells = [self._cell(path), "", "", "false", "true", *[""] * self._ranked]
        self._writer.writerow([*cells, self._cell(cause), *[""] * len(_LAST_COLUMNS)])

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


def _box_cells(reading: Reading) -> list[str]:
    return (
        [str(round(value)) for point in reading.box for value in point] if reading.box else [""] * 8
    )


def _rows(reading: Reading, ranked: bool) -> list[tuple[str, float]]:
    best = reading.text, reading.confidence
    return [best, *reading.alternatives[1:]] if ranked else [best]
