"""Which checkpoint a training carries on from, and when it writes the next."""

import hashlib
import json
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from glyphline import ctc, model, render
from glyphline.core import interrupts, scores
from glyphline.core.errors import GlyphlineError
from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.pipeline.train.checkpoints import Checkpoint, Checkpoints
from glyphline.pipeline.train.diagnostics import check_finite
from glyphline.pipeline.train.lesson import Lesson
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.pipeline.train.setup import Setup
from glyphline.pipeline.train.train_state import TrainState
from glyphline.pipeline.train.trainer import Arrays, Trainer

_NO_BEARING = {"checkpoint_seconds", "device", "start_from"}  # but through the plan and the data


Callback = Callable[[TrainState, Trainer], None]  # after a step


def model_code() -> list[Path]:
    """Found through imports, so that a move cannot leave any out in silence."""
    folders = Path(__file__).parent, *map(Path, (*model.__path__, *ctc.__path__, *render.__path__))
    return sorted([Path(scores.__file__), *(file for top in folders for file in top.glob("*.py"))])


def origin(setup: Setup, given: TrainSettings | None = None) -> dict[str, str]:
    """Digests of all that decides the result, by what to call it. `given` covers a student."""
    unlabelled, settings = setup.manifest.unlabelled, given or setup.settings
    code = (file.read_text("utf-8") for file in model_code())
    parts = {
        "data": [
            setup.manifest.data_hash,
            setup.start.sha256,
            unlabelled and unlabelled.model_dump(),
        ],
        "model code": [tf.__version__, keras.__version__, *code],
        "number of devices": [setup.hardware.rank.workers, setup.hardware.replicas],
        "parameters": [settings.model_dump(exclude=_NO_BEARING), asdict(setup.plan)],
    }
    return {name: hashlib.sha256(json.dumps(parts[name]).encode()).hexdigest() for name in parts}


def agreed(setup: Setup, chiefs: Checkpoint | None) -> Checkpoint | None:
    """The chief's checkpoint, for every worker: they need share no disk."""
    if (hardware := setup.hardware).rank.workers == 1:
        return chiefs
    own = origin(setup)
    origins = list(map(json.loads, hardware.exchange(json.dumps(own).encode())))
    if differing := [name for name in own if any(other[name] != own[name] for other in origins)]:
        raise GlyphlineError(f"The workers differ in their {differing[0]}. Give them all the same.")
    packed = hardware.exchange(chiefs.packed() if chiefs else b"")[0]
    return Checkpoint.unpacked(packed) if packed else None


def restored(checkpoint: Checkpoint | None) -> tuple[TrainState, Arrays] | None:
    """With the trainer's variables. None before the first step."""
    if not checkpoint or not checkpoint.state or not checkpoint.arrays:
        return None
    fields, arrays = checkpoint.state, list(checkpoint.arrays)
    count = fields["variable_count"]
    return TrainState.model_validate(fields | {"best_weights": arrays[count:]}), arrays[:count]


def lesson_in(checkpoint: Checkpoint | None) -> Lesson | None:
    """None until the teacher is done."""
    stored = checkpoint and checkpoint.state and checkpoint.state.get("lesson")
    return Lesson.model_validate(stored) if stored else None


def save_lesson(checkpoints: Checkpoints, lesson: Lesson) -> None:
    """It counts as a step, and the student's follow, so that the last checkpoint sorts last."""
    checkpoints.save(lesson.steps + 1, {"lesson": lesson.model_dump(mode="json")}, [])


@contextmanager
def saving(checkpoints: Checkpoints, setup: Setup) -> Iterator[Callback]:
    """Yield what saves after a step: every so many seconds, and before heeding Ctrl-C."""
    seconds, lesson = setup.settings.checkpoint_seconds, setup.lesson
    due, steps_before = time.monotonic() + seconds, lesson.steps + 1 if lesson else 0

    def save_if_due(state: TrainState, trainer: Trainer) -> None:
        nonlocal due
        if not (interrupt := waiting()) and time.monotonic() < due:
            return
        check_finite("A weight", variables := trainer.values(), state.steps)
        fields = state.model_dump(mode="json") | {"variable_count": len(variables)}
        fields |= {"lesson": lesson.model_dump(mode="json")} if lesson else {}
        checkpoints.save(steps_before + state.steps, fields, variables + state.best_weights)
        due = time.monotonic() + seconds
        if interrupt:
            signal.raise_signal(interrupt)

    with interrupts.deferred() as waiting:
        yield save_if_due
