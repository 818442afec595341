"""Fingerprints of what a pipeline depends on, where no path in `dvc.yaml` could say so."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import ClassVar

from glyphline.data.settings import ConvertSettings
from glyphline.learning.trained import Trained
from glyphline.outputs import whole_folder
from glyphline.progress import tracked
from glyphline.project.inputs import files_outside
from glyphline.sources.detect import open_source
from glyphline.sources.entry import Opened
from glyphline.stored import Stored, file_sha256

_LIBRARY = Path(__file__).parent.parent


class Release(Stored):
    FILE: ClassVar[str] = "release.json"
    WRITER: ClassVar[str] = "stamp"

    format_version: int = 1
    version: str
    code_sha256: str  # two installs from git may share a version


class Inputs(Stored):
    FILE: ClassVar[str] = "inputs.json"
    WRITER: ClassVar[str] = "stamp"

    format_version: int = 1
    count: int
    sha256: str


class Start(Stored):
    FILE: ClassVar[str] = "start.json"
    WRITER: ClassVar[str] = "stamp"

    format_version: int = 1
    sha256: str | None  # of the description of the model in train.start_from


def stamp(
    out: Path, settings: ConvertSettings, code: Path, start_from: Path | None = None
) -> tuple[Release, Inputs]:
    """`code` is the folder of the commands, which in a checkout lies outside the library."""
    modules = {*_LIBRARY.rglob("*.py"), *code.glob("*.py")}
    # Git on Windows may change the line ends.
    texts = (path.read_bytes().replace(b"\r\n", b"\n") for path in modules)
    code_sha256 = _joint(sorted(hashlib.sha256(text).hexdigest() for text in texts))
    release = Release(version=version("glyphline"), code_sha256=code_sha256)

    files = []
    if settings.source and settings.source.exists():  # `prepare` may be yet to write it
        with Opened(settings.encoding) as opened, _quiet():
            source = open_source(settings.source, settings, opened)
            files = files_outside(settings.source, source, settings)
    lines = (
        f"{Path(os.path.relpath(file)).as_posix()} {file_sha256(file)}"
        for file in tracked(files, "hashing", len(files))
    )
    inputs = Inputs(count=len(files), sha256=_joint(lines))
    described = start_from and start_from.expanduser() / Trained.FILE
    start = Start(sha256=file_sha256(described) if described and described.is_file() else None)
    with whole_folder(out, Release.FILE, [Inputs.FILE, Start.FILE]) as folder:
        start.save(folder)
        release.save(folder)
        inputs.save(folder)
    return release, inputs


def _joint(lines: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("\n".join(lines))).hexdigest()


@contextmanager
def _quiet() -> Iterator[None]:
    """`convert` says all that there is to say of the source, when it runs."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
