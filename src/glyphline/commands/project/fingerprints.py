"""Fingerprints of what a pipeline depends on, where no path in `dvc.yaml` could say so."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import glyphline.stages
from glyphline.core.image_files import linked_folders, visible_names
from glyphline.core.outputs import atomic_directory
from glyphline.core.progress import tracked
from glyphline.core.starts import start_kind
from glyphline.core.stored import VersionedJson, file_sha256
from glyphline.model import builtin
from glyphline.model.recogniser_files import find_recogniser
from glyphline.model.trained import TrainedModel
from glyphline.pipeline.convert.settings import ConvertSettings
from glyphline.sources.detect import open_source
from glyphline.sources.entry import Entry, OpenFiles
from glyphline.sources.source import Source


class Release(VersionedJson):
    FILE = "release.json"
    WRITER = "stamp"

    format_version: int = 1
    version: str
    code_sha256: str  # two installs from git may share a version


class Inputs(VersionedJson):
    FILE = "inputs.json"
    WRITER = "stamp"

    format_version: int = 1
    count: int
    sha256: str


class Start(VersionedJson):
    FILE = "start.json"
    WRITER = "stamp"

    format_version: int = 1
    sha256: str | None  # of the model in train.start_from, or of its description


def stamp(out: Path, settings: ConvertSettings, start_from: Path | None) -> tuple[Release, Inputs]:
    output = atomic_directory(out, _own_files, [*settings.named_files().values(), start_from])
    folders = (*glyphline.__path__, *glyphline.stages.__path__)  # apart, in a checkout
    modules = {builtin.FILE, *(path for top in folders for path in Path(top).rglob("*.py"))}
    # Git on Windows may change the line ends.
    texts = (path.read_bytes().replace(b"\r\n", b"\n") for path in modules)
    code_sha256 = _joint(sorted(hashlib.sha256(text).hexdigest() for text in texts))
    release = Release(version=version("glyphline"), code_sha256=code_sha256)

    files = []
    if settings.source and settings.source.exists():  # `prepare` may be yet to write it
        with OpenFiles(settings.encoding) as opened, _quiet():
            source = open_source(settings.source, settings, opened)
            files = files_outside(settings.source, source, settings.named_files().values())
        for link in linked_folders(settings.source):
            files += [
                absolute(link / name) for name in visible_names(link) if (link / name).is_file()
            ]
    if settings.unlabelled and (folder := Entry.of(settings.unlabelled)).is_dir():
        files += [absolute(folder.disk_path / name) for name in sorted(folder.names())]
    hashing = tracked(files, "hashing", len(files))
    lines = (f"{Path(os.path.relpath(file)).as_posix()} {file_sha256(file)}" for file in hashing)
    inputs = Inputs(count=len(files), sha256=_joint(lines))
    start = Start(sha256=_start_sha256(start_from) if start_from else None)
    with output as written:
        for note in start, release, inputs:
            note.save(written)
    return release, inputs


def _start_sha256(start_from: Path) -> str | None:
    if start_kind(start_from) == "recogniser":
        return find_recogniser(start_from).sha256
    described = start_from.expanduser() / TrainedModel.FILE
    return file_sha256(described) if described.is_file() else None


def files_outside(path: Path, source: Source, named: Iterable[Path]) -> list[Path]:
    """As absolute paths: the images that a label file points at, an IDX file's pair, and so on."""
    images = (sample.image for sample in source.samples() if isinstance(sample.image, Entry))
    entries = {*source.files, *images}
    lists = map(Path.expanduser, named)
    paths = {entry.disk_path for entry in entries} | set(filter(Path.is_file, lists))
    root = absolute(path)
    return sorted({file for file in map(absolute, paths) if not file.is_relative_to(root)})


def absolute(path: Path) -> Path:
    """Without `..`, and with links left alone: a link to the data is the same in every clone."""
    return Path(os.path.normpath(path.expanduser().absolute()))


def _own_files(folder: Path) -> list[str]:
    """Each speaks for itself: a list in one would make every stage depend on all three."""
    return [kind.FILE for kind in (Release, Inputs, Start) if kind.own(folder / kind.FILE)]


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
