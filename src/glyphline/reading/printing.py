"""`predict`'s three ways of printing a reading."""

import csv
import json
import re
import sys
from collections.abc import Callable
from typing import Any

from glyphline.core.spreadsheets import escape
from glyphline.reading.result import Reading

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
        fields: dict[str, Any] = {"path": path, **vars(reading)}
        fields["characters"] = [character._asdict() for character in reading.characters]
        fields["alternatives"] = [alternative._asdict() for alternative in reading.alternatives]
        if not ranked:
            del fields["alternatives"]
        print(json.dumps(fields))

    return show


def csv_printer(ranked: bool) -> Printer:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["path", "text", "confidence", "fits", "doubtful", *["rank"] * ranked])

    def show(path: str, reading: Reading) -> None:
        flags = [str(flag).lower() for flag in (reading.fits, reading.doubtful)]
        for rank, (text, confidence) in enumerate(_rows(reading, ranked), start=1):
            # With this line end, the writer would not quote a carriage return.
            cells = (escape(cell.replace("\r", r"\r")) for cell in (path, text))
            writer.writerow([*cells, f"{confidence:.6f}", *flags, *[rank] * ranked])

    return show


def visible(text: str) -> str:
    """A tab or an escape in a file's name must not break the line, or steer the terminal."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def _rows(reading: Reading, ranked: bool) -> list[tuple[str, float]]:
    best = reading.text, reading.confidence
    return [best, *reading.alternatives[1:]] if ranked else [best]
