"""`TF_CONFIG`, checked before TensorFlow would answer a slip with a trace, or wait for ever."""

import os
import re
from typing import Literal, NamedTuple

from pydantic import BaseModel, ValidationError

from glyphline.core.errors import GlyphlineError
from glyphline.core.settings import first_fault

_ADDRESS = re.compile(r"\S+:\d{1,5}")

_Role = Literal["chief", "worker"]


class _Task(BaseModel):
    type: _Role
    index: int = 0


class _Config(BaseModel):
    cluster: dict[_Role, list[str]]
    task: _Task


class WorkerRank(NamedTuple):
    worker: int = 0  # the chief is 0
    workers: int = 1


def worker_rank() -> WorkerRank:
    if (text := os.environ.get("TF_CONFIG", "")).strip() in ("", "{}"):
        return WorkerRank()
    try:
        config = _Config.model_validate_json(text)
    except ValidationError as error:
        key, reason = first_fault(error, "TF_CONFIG")
        raise GlyphlineError(f"{key.removesuffix('.[key]')}: {reason}.") from error
    chiefs, task = config.cluster.get("chief", []), config.task
    addresses = chiefs + config.cluster.get("worker", [])
    if len(chiefs) > 1 or len(set(addresses)) < len(addresses):
        raise GlyphlineError("TF_CONFIG must name each address once, and one chief at most.")
    if bad := [address for address in addresses if not _ADDRESS.fullmatch(address)]:
        raise GlyphlineError(f"TF_CONFIG has the address {bad[0]!r}. Write it as HOST:PORT.")
    if not 0 <= task.index < len(config.cluster.get(task.type, [])):
        raise GlyphlineError(f"TF_CONFIG's cluster has no {task.type} with index {task.index}.")
    return WorkerRank(task.index + (len(chiefs) if task.type == "worker" else 0), len(addresses))
