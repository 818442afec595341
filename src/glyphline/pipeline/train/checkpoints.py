"""Checkpoints: when one is written, and which a stopped training may resume from.

They lie beside the output, as DVC may delete that at each start.
"""

import hashlib
import io
import json
import logging
import os
import re
import signal
import time
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from glyphline import ctc, model, render
from glyphline.core import interrupts, scores
from glyphline.core.errors import GlyphlineError
from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.files.outputs import ignored_folder, remove_ignored_folder
from glyphline.files.stored import VersionedJson
from glyphline.pipeline.train.fit import Callback, Snapshot, TrainState, check_finite
from glyphline.pipeline.train.hardware import Hardware
from glyphline.pipeline.train.plan import Plan
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.pipeline.train.trainer import Trainer
from glyphline.reading import locator, spotting
from glyphline.records import provenance
from glyphline.records.manifest import Manifest

log = logging.getLogger(__name__)

_PARTIAL = "partial"
_NAME = re.compile(rf"step-\d{{9,}}\.npz|{_PARTIAL}")
# How one starts, even if the rest is damaged; or what a full disk or a power cut leaves of it.
_OWN_START = re.compile(rb'PK.*arr_0\.npy.*\{"format_version":\d+,"origin":.*|\0*', re.DOTALL)
_NO_BEARING = {"checkpoint_seconds", "device", "start_from"}  # but through the plan and the data


class Checkpoint(VersionedJson):
    WRITER = "train"

    format_version: int = 1
    origin: dict[str, str]  # digests of what the training rests on
    run_id: str
    step: int
    state: dict[str, Any] | None = None  # of a form that only the code in `origin` knows
    arrays: Sequence[Any] = Field((), exclude=True)

    @property
    def results(self) -> dict[str, Any]:
        """Of the fits that had ended."""
        return dict(self.state["results"]) if self.state else {}

    def snapshot(self) -> Snapshot | None:
        """None before a fit's first step."""
        if not self.state or not self.arrays:
            return None
        arrays, count = list(self.arrays), self.state["variable_count"]
        state = TrainState.model_validate(self.state["fit"] | {"best_weights": arrays[count:]})
        return Snapshot(state, arrays[:count])

    def packed(self) -> bytes:
        header = np.frombuffer(self.model_dump_json().encode(), np.uint8)
        np.savez(file := io.BytesIO(), header, *self.arrays)
        return file.getvalue()

    @classmethod
    def unpacked(cls, content: bytes) -> "Checkpoint":
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            # Read whole, so that each member's checksum is checked. Nothing is unpickled.
            header, *arrays = (np.load(io.BytesIO(archive.read(m))) for m in archive.infolist())
        return cls.parse(header.tobytes(), "The checkpoint").model_copy(update={"arrays": arrays})


class Checkpoints:
    """Those of one training, which may make several fits in turn. The last two are kept."""

    def __init__(self, out: Path, origin: dict[str, str]) -> None:
        out = Path(os.path.abspath(out))  # noqa: PTH100  # `resolve` would follow a link
        self.folder = out.with_name(f"{out.name}.checkpoints")
        self._origin, self._run_id = origin, ""
        self._kept: Path | None = None
        self._results: dict[str, Any] = {}  # of the fits that have ended
        self._steps_before = 0  # of those fits, so that the newest checkpoint sorts last

    def newest(self) -> Checkpoint | None:
        """The last whole one, if it rests on the same origin."""
        if foreign := [file for file in self._files() if not _is_own(file)]:
            raise GlyphlineError(
                f"{foreign[0]} would be replaced, but is not a checkpoint of glyphline's. Move it "
                "elsewhere, or choose another --out."
            )
        for file in (file for file in reversed(self._files()) if file.name != _PARTIAL):
            content = file.read_bytes()
            try:
                found = Checkpoint.unpacked(content)
            except Exception:  # a damaged zip fails in many ways
                log.warning("Passing over the checkpoint %s, which is damaged.", file.name)
                continue
            for name, digest in self._origin.items():
                if found.origin.get(name) != digest:
                    log.info("Starting afresh: since the checkpoint, the %s changed.", name)
                    return None
            self._kept = file
            return found
        return None

    def start(self, run_id: str, last: Checkpoint | None) -> None:
        """A new run gets a checkpoint at once, so that a training that is killed finds it again."""
        self._run_id = run_id
        if not last:
            self.save(0, None, [])
            return
        if last.run_id != run_id:
            self.save(last.step, last.state, last.arrays)
        if last.state:
            self._results, self._steps_before = last.results, last.state["steps_before"]
        log.info("Resuming from step %d, in MLflow run %s.", last.step, run_id)

    @contextmanager
    def saving(self, seconds: float) -> Iterator[Callback]:
        """Yields what saves after a step: every so many seconds, and before heeding Ctrl-C."""
        due = time.monotonic() + seconds

        def save_if_due(state: TrainState, trainer: Trainer) -> None:
            nonlocal due
            if not (interrupt := waiting()) and time.monotonic() < due:
                return
            check_finite("A weight", variables := trainer.values(), state.steps)
            fields = {"fit": state.model_dump(mode="json"), "variable_count": len(variables)}
            step = self._steps_before + state.steps
            self.save(step, self._ended() | fields, variables + state.best_weights)
            due = time.monotonic() + seconds
            if interrupt:
                signal.raise_signal(interrupt)

        with interrupts.deferred() as waiting:
            yield save_if_due

    def end_fit(self, results: dict[str, Any], steps: int) -> None:
        """Keeps what the fits so far have given, in JSON's types."""
        self._results = dict(results)
        self._steps_before += steps + 1
        self.save(self._steps_before, self._ended(), [])

    def save(self, step: int, state: dict[str, Any] | None, arrays: Sequence[NDArray[Any]]) -> None:
        fields = {"origin": self._origin, "run_id": self._run_id, "step": step, "state": state}
        file, partial = self.folder / f"step-{step:09}.npz", self.folder / _PARTIAL
        try:
            ignored_folder(self.folder)
            try:
                with partial.open("wb") as opened:
                    opened.write(Checkpoint.model_validate(fields | {"arrays": arrays}).packed())
                    opened.flush()
                    os.fsync(opened)  # or a power cut could leave the name without the data
                partial.replace(file)
            finally:
                partial.unlink(missing_ok=True)
        except OSError as error:
            raise GlyphlineError(
                f"Cannot write a checkpoint in {self.folder}: {error.strerror}. Fix that, and the "
                "same command resumes."
            ) from error
        self._remove_all_but(file, self._kept)
        self._kept = file

    def remove(self) -> None:
        self._remove_all_but()
        remove_ignored_folder(self.folder)

    def _ended(self) -> dict[str, Any]:
        return {"results": self._results, "steps_before": self._steps_before}

    def _files(self) -> list[Path]:
        return sorted(file for file in self.folder.glob("*") if _NAME.fullmatch(file.name))

    def _remove_all_but(self, *kept: Path | None) -> None:
        for file in filter(_is_own, set(self._files()) - set(kept)):
            file.unlink()


def digests(
    manifest: Manifest,
    start: str | None,
    settings: TrainSettings,
    plan: Plan | None = None,
    hardware: Hardware | None = None,
) -> dict[str, str]:
    """Of all that decides the result, by what to call it. `start` is the hash of its weights."""
    unlabelled = manifest.unlabelled and manifest.unlabelled.model_dump()
    code = (file.read_text("utf-8") for file in model_code())
    parts = {
        "data": [
            manifest.data_hash,
            start,
            unlabelled,
            (manifest.files or {}).get(provenance.FILE),
        ],
        "model code": [tf.__version__, keras.__version__, *code],
        "number of devices": hardware and [hardware.rank.workers, hardware.replicas],
        "parameters": [settings.model_dump(exclude=_NO_BEARING), plan and asdict(plan)],
    }
    return {name: hashlib.sha256(json.dumps(parts[name]).encode()).hexdigest() for name in parts}


def model_code() -> list[Path]:
    """Found through imports, so that a move cannot leave any out in silence."""
    folders = Path(__file__).parent, *map(Path, (*model.__path__, *ctc.__path__, *render.__path__))
    files = Path(scores.__file__), Path(locator.__file__), Path(spotting.__file__)
    return sorted([*files, *(file for top in folders for file in top.rglob("*.py"))])


def broadcast(
    hardware: Hardware, own: dict[str, str], chiefs: Checkpoint | None
) -> Checkpoint | None:
    """The chief's checkpoint, for every worker: they need share no disk. `own` are digests."""
    if hardware.rank.workers == 1:
        return chiefs
    origins = list(map(json.loads, hardware.exchange(json.dumps(own).encode())))
    if differing := [name for name in own if any(other[name] != own[name] for other in origins)]:
        raise GlyphlineError(f"The workers differ in their {differing[0]}. Give them all the same.")
    packed = hardware.exchange(chiefs.packed() if chiefs else b"")[0]
    return Checkpoint.unpacked(packed) if packed else None


def _is_own(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _OWN_START.fullmatch(file.read(512)) is not None
