"""Picked images as tasks for Label Studio, each with the model's suggestion."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from glyphline.core.project import relative
from glyphline.labelling.picking import Pick


def label_studio_tasks(picks: Iterable[Pick], model_version: str) -> list[dict[str, Any]]:
    """Paths are from this folder, as its document root. `split` comes back in its export."""
    return [
        {
            "data": {"image": _address(pick.image), "split": "train"},
            "predictions": [
                {"model_version": model_version, "score": pick.confidence, "result": _result(pick)}
            ],
        }
        for pick in picks
    ]


def _address(image: Path) -> str:
    return f"/data/local-files/?d={quote(relative(image).as_posix())}"


def _result(pick: Pick) -> list[dict[str, Any]]:
    area = {"from_name": "text", "to_name": "image", "type": "textarea"}
    return [area | {"value": {"text": [pick.text]}}] if pick.text else []
