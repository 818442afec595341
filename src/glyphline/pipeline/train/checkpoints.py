"""The checkpoint files of one output. They lie beside it, as DVC may delete it at each start."""

import io
import logging
import os
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from glyphline.core.errors import GlyphlineError
from glyphline.files.outputs import ignored_folder, remove_ignored_folder
from glyphline.files.stored import VersionedJson

log = logging.getLogger(__name__)

_PARTIAL = "partial"
_NAME = re.compile(rf"step-\d{{9,}}\.npz|{_PARTIAL}")
# How one starts, even if the rest is damaged; or what a full disk or a power cut leaves of it.
_OWN_START = re.compile(rb'PK.*arr_0\.npy.*\{"format_version":\d+,"origin":.*|\0*', re.DOTALL)


class Checkpoint(VersionedJson):
    WRITER = "train"

    format_version: int = 1
    origin: dict[str, str]  # digests of what the training rests on
    run_id: str
    step: int
    state: dict[str, Any] | None = None  # of a form that only the code in `origin` knows
    arrays: Sequence[Any] = Field((), exclude=True)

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
    """The last two are kept."""

    def __init__(self, out: Path, origin: dict[str, str]) -> None:
        out = Path(os.path.abspath(out))  # noqa: PTH100  # `resolve` would follow a link
        self.folder = out.with_name(f"{out.name}.checkpoints")
        self._origin, self._run_id = origin, ""
        self._kept: Path | None = None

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
        log.info("Resuming from step %d, in MLflow run %s.", last.step, run_id)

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
                f"Cannot write a checkpoint in {self.folder}: {error.strerror}. Mend that, and the "
                "same command resumes."
            ) from error
        self._remove_all_but(file, self._kept)
        self._kept = file

    def remove(self) -> None:
        self._remove_all_but()
        remove_ignored_folder(self.folder)

    def _files(self) -> list[Path]:
        return sorted(file for file in self.folder.glob("*") if _NAME.fullmatch(file.name))

    def _remove_all_but(self, *kept: Path | None) -> None:
        for file in filter(_is_own, set(self._files()) - set(kept)):
            file.unlink()


def _is_own(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _OWN_START.fullmatch(file.read(512)) is not None
