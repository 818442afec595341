"""The checkpoint files of one output. They lie beside it, as DVC deletes it before each start."""

import io
import logging
import os
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from glyphline.errors import GlyphlineError
from glyphline.outputs import ignored_folder, remove_ignored_folder
from glyphline.stored import Stored

log = logging.getLogger(__name__)

_PARTIAL = "partial"
_FILES = "step-[0-9]*.npz"


class Header(Stored):
    WRITER: ClassVar[str] = "train"

    format_version: int = 1
    origin: dict[str, str]  # digests of what the training rests on
    run_id: str
    step: int
    state: JsonValue = None  # only the code in `origin` knows its form; none before the first step


@dataclass(frozen=True)
class Checkpoint:
    header: Header
    arrays: Sequence[NDArray[Any]] = ()

    def packed(self) -> bytes:
        header = np.frombuffer(self.header.model_dump_json().encode(), np.uint8)
        np.savez(file := io.BytesIO(), header, *self.arrays)
        return file.getvalue()

    @classmethod
    def unpacked(cls, content: bytes) -> "Checkpoint":
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            # Read whole, so that each member's checksum is checked. Nothing is unpickled.
            header, *arrays = (np.load(io.BytesIO(archive.read(m))) for m in archive.infolist())
        return cls(Header.parse(header.tobytes(), "The checkpoint"), arrays)


class Checkpoints:
    """The last two are kept."""

    def __init__(self, out: Path) -> None:
        out = Path(os.path.abspath(out))  # noqa: PTH100  # `resolve` would follow a link
        self.folder = out.with_name(f"{out.name}.checkpoints")
        self._kept: Path | None = None

    def newest(self, origin: dict[str, str]) -> Checkpoint | None:
        """The last whole one, if it rests on `origin` too."""
        for file in sorted(self.folder.glob(_FILES), reverse=True):
            content = file.read_bytes()
            try:
                found = Checkpoint.unpacked(content)
            except Exception:  # a damaged zip fails in many ways
                log.warning("Passing over the checkpoint %s, which is damaged.", file.name)
                continue
            if changed := [
                name for name in origin if found.header.origin.get(name) != origin[name]
            ]:
                log.info("Starting afresh: since the checkpoint, the %s changed.", changed[0])
                return None
            self._kept = file
            return found
        return None

    def save(self, checkpoint: Checkpoint) -> None:
        file, partial = (
            self.folder / f"step-{checkpoint.header.step:09}.npz",
            self.folder / _PARTIAL,
        )
        try:
            ignored_folder(self.folder)
            try:
                with partial.open("wb") as opened:
                    opened.write(checkpoint.packed())
                    opened.flush()
                    os.fsync(
                        opened.fileno()
                    )  # or a power cut could leave the name without the data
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
        (self.folder / _PARTIAL).unlink(missing_ok=True)
        remove_ignored_folder(self.folder)

    def _remove_all_but(self, *kept: Path | None) -> None:
        for file in set(self.folder.glob(_FILES)) - set(kept):
            file.unlink()
