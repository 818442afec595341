"""`dump.json`: what `dump` wrote, with the symbols that its class numbers stand for."""

from typing import ClassVar

from glyphline.data.sample import Split
from glyphline.stored import Stored


class Dumped(Stored):
    FILE: ClassVar[str] = "dump.json"
    WRITER: ClassVar[str] = "dump"

    format_version: int = 1
    format: str
    alphabet: str  # in class order
    counts: dict[Split, int]
    data_hash: str  # of the records
