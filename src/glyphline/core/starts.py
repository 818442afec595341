"""What `train.start_from` names. Both `convert` and `train` ask."""

from pathlib import Path
from typing import Literal

StartKind = Literal["builtin", "scratch", "earlier", "recogniser"]

HUB = "hf://"
SUGGESTED_RECOGNISER = f"{HUB}PaddlePaddle/PP-OCRv6_small_rec_onnx"
RECOGNISER_HEIGHT = 48  # that PP-OCR reads, from its third generation on
FEW_IMAGES = 1000  # to train on. Below this, a model leans on what the base knows.


def start_kind(start_from: Path | None) -> StartKind | None:
    """None leaves the choice to `train`. A path that exists wins over a keyword."""
    if start_from is None:
        return None
    path = start_from.expanduser()
    if path.is_dir():
        has_onnx = any(file.suffix.lower() == ".onnx" for file in path.iterdir())
        return "recogniser" if has_onnx and not (path / "model.json").exists() else "earlier"
    if path.exists() or path.suffix.lower() == ".onnx" or start_name(path).startswith(HUB):
        return "recogniser"
    keywords: dict[str, StartKind] = {"builtin": "builtin", "scratch": "scratch"}
    return keywords.get(str(start_from).lower(), "earlier")


def start_name(start_from: Path) -> str:
    """As it was typed: a `Path` drops one of the slashes in `hf://`."""
    on_hub = start_from.parts[:1] == ("hf:",) and not start_from.exists()
    return HUB + "/".join(start_from.parts[1:]) if on_hub else str(start_from)
