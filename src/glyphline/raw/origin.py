"""`prepared.json`: how `prepare` made a folder of raw data."""

from typing import Any, ClassVar

from glyphline.stored import Stored


class Origin(Stored):
    FILE: ClassVar[str] = "prepared.json"
    WRITER: ClassVar[str] = "prepare"

    format_version: int = 1
    count: int
    params: dict[str, Any]
