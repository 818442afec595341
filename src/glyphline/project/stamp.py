"""Fingerprints of what a pipeline depends on, where no path in `dvc.yaml` could say so."""

import hashlib
import logging
import os
from collections.abc import Iterable
from contextlib import chdir
from importlib.metadata import version
from pathlib import Path

import glyphline.stages
from glyphline.core.progress import quiet, tracked
from glyphline.core.project import PIPELINE_FILE, absolute, home, is_queued_copy, relative
from glyphline.core.starts import start_kind
from glyphline.files.image_files import has_image_suffix, linked_folders, visible_names
from glyphline.files.outputs import atomic_directory
from glyphline.files.stored import VersionedJson, file_sha256
from glyphline.model.recogniser_files import find_recogniser
from glyphline.model.trained import TrainedModel
from glyphline.pipeline.convert.settings import ConvertSettings
from glyphline.sources.detect import open_source
from glyphline.sources.entry import Entry, OpenFiles
from glyphline.sources.source import Source
from glyphline.versioning import user_data

log = logging.getLogger(__name__)

# What shapes a stage's output: code, the base, fonts and the report's templates.
_PACKAGE_SUFFIXES = ".py", ".npz", ".otf", ".ttf", ".html", ".css"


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


def stamp(
    out: Path, settings: ConvertSettings, start_from: Path | None, params: Path | None
) -> tuple[Release, Inputs]:
    output = atomic_directory(out, _own_files, [*settings.named_files().values(), start_from])
    folders = (*glyphline.__path__, *glyphline.stages.__path__)  # apart, in a checkout
    shipped = {
        file for top in folders for file in Path(top).rglob("*") if file.suffix in _PACKAGE_SUFFIXES
    }
    # Git on Windows may change the line ends.
    texts = (path.read_bytes().replace(b"\r\n", b"\n") for path in shipped)
    code_sha256 = _sha256_of_lines(sorted(hashlib.sha256(text).hexdigest() for text in texts))
    release = Release(version=version("glyphline"), code_sha256=code_sha256)

    folder, original = Path.cwd(), home()
    if is_queued_copy():  # which has only what git and DVC track
        with chdir(original):
            files = _unwatched(there := settings.in_project(params))
            user_data.protect(original, places := data_places(original, there, files), quietly=True)
            named = map(absolute, filter(None, (*there.named_files().values(), start_from)))
            others = [*named, *files]
        user_data.bring_along(original, folder, places, others)
    files = _unwatched(settings := settings.in_project(params))
    if (folder / PIPELINE_FILE).is_file():
        places = data_places(folder, settings, files)
        for line in user_data.keep_out_of_git(folder, places):
            log.info("%s", line)
        if not is_queued_copy():
            user_data.protect(folder, places)
    hashing = tracked(files, "hashing", len(files))
    lines = (f"{relative(file).as_posix()} {file_sha256(file)}" for file in hashing)
    inputs = Inputs(count=len(files), sha256=_sha256_of_lines(lines))
    start = Start(sha256=_start_sha256(start_from) if start_from else None)
    with output as written:
        for note in start, release, inputs:
            note.save(written)
    return release, inputs


def _unwatched(settings: ConvertSettings) -> list[Path]:
    """The files that `convert` reads, and that DVC does not see by looking at the source."""
    files = []
    if settings.source and settings.source.exists():  # `prepare` may be yet to write it
        with OpenFiles(settings.encoding) as opened, quiet():  # `convert` says it all
            source = open_source(settings.source, settings, opened)
            files = files_outside(settings.source, source, settings.named_files().values())
        for link in linked_folders(settings.source):
            files += [absolute(link / name) for name in visible_names(link)]
    if tests := settings.test_source and settings.test_source.expanduser():
        with OpenFiles(settings.encoding) as opened, quiet():
            files += files_outside(tests, open_source(tests, settings.of_test_source, opened), ())
        inside = [tests / name for name in visible_names(tests)] if tests.is_dir() else [tests]
        files += sorted(set(map(absolute, inside)) - set(files))
    if settings.unlabelled and (folder := Entry.of(settings.unlabelled)).is_dir():
        files += [absolute(folder.disk_path / name) for name in sorted(folder.names())]
    return list(filter(Path.is_file, files))  # reading a pipe would wait for ever


def data_places(folder: Path, settings: ConvertSettings, files: Iterable[Path]) -> list[Path]:
    """The fewest paths that cover the images and labels, given the `files` outside the source."""
    sources = settings.source, settings.test_source
    named = *sources, settings.images, settings.unlabelled, settings.corrections
    lists = {absolute(path) for path in settings.named_files().values()}
    data = [file for file in files if file not in lists]
    places = {*map(absolute, filter(None, named)), *outermost(folder, data)}
    places |= {file for file in data if not has_image_suffix(file.name)}
    return _top_level(folder, places)


def outermost(folder: Path, files: Iterable[Path]) -> list[Path]:
    """The fewest of their folders that cover them."""
    return _top_level(folder, {file.parent for file in files})


def _top_level(folder: Path, paths: set[Path]) -> list[Path]:
    """Those within no other, but none that holds the pipeline: that would hold its outputs too."""
    places = paths - {folder, *folder.parents}
    return sorted(place for place in places if places.isdisjoint(place.parents))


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


def _own_files(folder: Path) -> list[str]:
    """No file lists the others, because every stage would then depend on all three."""
    return [kind.FILE for kind in (Release, Inputs, Start) if kind.own(folder / kind.FILE)]


def _sha256_of_lines(lines: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("\n".join(lines))).hexdigest()
