"""Which checkpoint a training carries on from, and when it writes the next."""

import hashlib
import json
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from pydantic import BaseModel

from glyphline import interrupts
from glyphline.errors import GlyphlineError
from glyphline.learning.checkpoints import Checkpoint, Checkpoints, Header
from glyphline.learning.fit import AfterStep
from glyphline.learning.job import Job
from glyphline.learning.journal import Notes
from glyphline.learning.quiet_keras import keras
from glyphline.learning.standing import Snapshot, Standing
from glyphline.learning.trainer import Tally
from glyphline.quiet_tensorflow import tf

_LIBRARY = Path(__file__).parent.parent
_MODEL_CODE = ("learning/*.py", "ctc/loss.py", "alphabet.py", "scores.py")
_NO_BEARING = {
    "checkpoint_seconds",
    "device",
    "start_from",
}  # or only through the plan and the data


class _State(BaseModel):
    standing: Standing
    tally: Tally
    notes: Notes
    variable_count: int


def origin(job: Job) -> dict[str, str]:
    """Digests of all that decides the result, by what to call it."""
    files = sorted(file for pattern in _MODEL_CODE for file in _LIBRARY.glob(pattern))
    parts = {
        "data": [job.manifest.data_hash, job.start and job.start.trained.network_sha256],
        "model code": [tf.__version__, keras.__version__, *(f.read_text("utf-8") for f in files)],
        "number of devices": [job.hardware.place.workers, job.hardware.replicas],
        "parameters": [job.settings.model_dump(exclude=_NO_BEARING), asdict(job.plan)],
    }
    return {
        name: hashlib.sha256(json.dumps(part).encode()).hexdigest() for name, part in parts.items()
    }


def agreed(job: Job, chiefs: Checkpoint | None) -> Checkpoint | None:
    """The chief's checkpoint, for every worker: they need share no disk."""
    hardware, own = job.hardware, origin(job)
    if hardware.place.workers == 1:
        return chiefs
    origins = [json.loads(one) for one in hardware.exchange(json.dumps(own).encode())]
    if differing := [name for name in own if any(one[name] != own[name] for one in origins)]:
        raise GlyphlineError(f"The workers differ in their {differing[0]}. Give them all the same.")
    packed = hardware.exchange(chiefs.packed() if chiefs else b"")[0]
    return Checkpoint.unpacked(packed) if packed else None


def opened(checkpoint: Checkpoint | None) -> tuple[Snapshot | None, Notes]:
    if not checkpoint or checkpoint.header.state is None:
        return None, Notes()
    state = _State.model_validate(checkpoint.header.state)
    arrays, count = list(checkpoint.arrays), state.variable_count
    return Snapshot(state.standing, state.tally, arrays[:count], arrays[count:]), state.notes


@contextmanager
def saving(
    checkpoints: Checkpoints, header: Header, notes: Notes, seconds: float
) -> Iterator[AfterStep]:
    """Yield what saves after a step: every so many `seconds`, and before heeding Ctrl-C."""
    due = time.monotonic() + seconds

    def after_step(take: Callable[[], Snapshot]) -> None:
        nonlocal due
        if not (interrupt := waiting()) and time.monotonic() < due:
            return
        standing, tally, variables, best_weights = take()
        state = _State(standing=standing, tally=tally, notes=notes, variable_count=len(variables))
        news = {"step": standing.steps, "state": state.model_dump(mode="json")}
        checkpoints.save(Checkpoint(header.model_copy(update=news), variables + best_weights))
        due = time.monotonic() + seconds
        if interrupt:
            signal.raise_signal(interrupt)

    with interrupts.deferred() as waiting:
        yield after_step
