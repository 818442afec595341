"""What `train.start_from` names. Both `convert` and `train` ask."""

from pathlib import Path
from typing import Literal

StartKind = Literal["builtin", "scratch", "earlier"]

FEW_IMAGES = 1000  # to train on. Below this, a model leans on what the base knows.


def start_kind(start_from: Path | None) -> StartKind | None:
    """None leaves the choice to `train`. A path that exists wins over a keyword."""
    if start_from is None:
        return None
    keywords: dict[str, StartKind] = {"builtin": "builtin", "scratch": "scratch"}
    return "earlier" if start_from.exists() else keywords.get(str(start_from).lower(), "earlier")
