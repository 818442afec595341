"""`prepared.json`: how `prepare` made a folder of raw data."""

from typing import Any

from glyphline.core.stored import Inventory


class PreparedData(Inventory):
    FILE = "prepared.json"
    WRITER = "prepare"

    format_version: int = 1
    count: int
    params: dict[str, Any]
