"""A label file's cells, whichever syntax they came in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from glyphline.core.samples import SkipReason

IsImage: TypeAlias = Callable[[str], bool]  # whether a cell names an image

ROWS_PROBED = 200


class Row(NamedTuple):
    line: int | None
    cells: list[str]
    reason: SkipReason | None = None

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Table:
    syntax: str  # for the user: "comma-separated", "JSON Lines"
    names: list[str]  # one for each column, and empty where the file gives none
    rows: list[Row]
