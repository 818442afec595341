"""Working out what a source is, and opening it with the right reader."""

import logging
import re
from dataclasses import replace
from pathlib import Path, PurePosixPath

from glyphline.core.errors import GlyphlineError
from glyphline.files.image_files import has_image_suffix, starts_like_an_image, warn_of_unread
from glyphline.records.databases import Kind, is_minidb
from glyphline.records.dump import DumpInfo
from glyphline.records.manifest import Manifest
from glyphline.records.summary import SKIPPED_FILE
from glyphline.records.tfrecord import is_tfrecord
from glyphline.sources.archive import TAR_SUFFIXES
from glyphline.sources.classes import chosen_classes, classes_of
from glyphline.sources.entry import MAX_TEXT_BYTES, Entry, OpenFiles
from glyphline.sources.image_paths import ImageIndex
from glyphline.sources.readers.databases import (
    database_kind,
    is_text_lmdb,
    read_caffe_databases,
    read_text_lmdbs,
)
from glyphline.sources.readers.idx import is_idx_name, read_idx_pairs
from glyphline.sources.readers.image_folder import (
    read_image_folder,
    read_one_label_file,
    split_images,
)
from glyphline.sources.readers.label_file import LabelFileReader
from glyphline.sources.readers.label_files import BINARY_SUFFIXES
from glyphline.sources.readers.onehot import read_onehot
from glyphline.sources.readers.parquet import holds_images, read_parquet
from glyphline.sources.readers.workbooks import WORKBOOK_SUFFIXES
from glyphline.sources.settings import SourceSettings
from glyphline.sources.source import PreparedData, Source

log = logging.getLogger(__name__)

_EXPECTED = "a folder or archive of labelled images, a label file, IDX files or a database"
_ONEHOT_NAME = re.compile(r"\.tfrecords?(-\d+-of-\d+)?$", re.IGNORECASE)
_UNSUPPORTED = {
    (".xls", ".ods", ".numbers"): "is a spreadsheet. Save it as .xlsx or CSV",
    (".7z", ".rar"): "is not a zip or tar archive. Unpack it first",
}
_MAX_LOOSE_IMAGES = 9  # beside Parquet files, such as the examples on a data set's card
_FORMAT_SETTINGS = "name_pattern", "images", "columns", "boxes", "classes", "transpose"


def open_source(path: Path, settings: SourceSettings, opened: OpenFiles) -> Source:
    """The source at `path`, which can be read for as long as `opened` stays open."""
    entry = Entry.of(path)
    if not entry.disk_path.exists():
        raise GlyphlineError(f"{path} does not exist. Name {_EXPECTED}.")
    for suffixes, problem in _UNSUPPORTED.items():
        if entry.is_file() and entry.name.lower().endswith(suffixes):
            raise GlyphlineError(f"{path} {problem}.")
    root = as_folder(entry, opened)
    source = _open_folder(root, settings, opened) if root else _open_file(entry, settings, opened)
    log.info("Reading %s as %s.", path, source.description)
    for name in _FORMAT_SETTINGS:
        given = getattr(settings, name) != SourceSettings.model_fields[name].default
        if given and name not in source.uses and getattr(settings, name) != "ignore":
            log.warning("convert.%s is ignored: it does nothing for this kind of source.", name)
    if settings.labels and not (root and source.files):
        log.warning("convert.labels is ignored: it chooses among the label files of a folder.")
    return source


def as_folder(file: Entry, opened: OpenFiles) -> Entry | None:
    """Itself, or the folder that was zipped, so that an archive reads as it would once unpacked."""
    if file.is_dir():
        return file
    if not file.is_file() or file.suffix in WORKBOOK_SUFFIXES:
        return None
    if not file.name.lower().endswith((".zip", *TAR_SUFFIXES)) and file.start(4) != b"PK\3\4":
        return None
    folder = opened.unzipped(file)
    while len(tops := {name.partition("/")[0] for name in folder.names()}) == 1:
        if not (inner := folder / tops.pop()).is_dir():
            break
        folder = inner
    return folder


def _open_file(file: Entry, settings: SourceSettings, opened: OpenFiles) -> Source:
    if not file.is_file():
        raise GlyphlineError(f"{file} is neither a file nor a folder. Name {_EXPECTED}.")
    root, start = file.parent, file.start(64)
    if is_idx_name(file.name) and settings.format in ("auto", "idx"):
        return _open_idx([root / name for name in root.names(depth=0)], [file], settings)
    if settings.format == "onehot" or (settings.format == "auto" and is_tfrecord(start)):
        return read_onehot(root, [file.name], _alphabet(root, settings.alphabet))
    kind = database_kind(file) or ("minidb" if is_minidb(start) else None)
    if settings.format == "caffe" or (settings.format in ("auto", "lmdb") and kind):
        return _open_databases(root, {file: kind or "minidb"}, settings, opened)
    if settings.format in ("auto", "parquet") and _is_parquet_of_images(file, opened):
        return read_parquet(root, [file.name], settings, opened)
    if starts_like_an_image(start):
        raise GlyphlineError(f"{file} is one image. Name the folder that holds them all.")
    if settings.format not in ("auto", "labels", "cntk"):
        raise _not_as_chosen(file, settings.format)
    if not start:
        raise GlyphlineError(f"{file} is empty. Name {_EXPECTED}.")
    if _is_binary(start) and file.suffix not in BINARY_SUFFIXES:
        raise GlyphlineError(f"{file} is not a source that convert reads. Name {_EXPECTED}.")
    return read_one_label_file(file, _label_reader(root, None, settings, opened))


def _open_folder(root: Entry, settings: SourceSettings, opened: OpenFiles) -> Source:
    names = _without_own_outputs(root, root.names())
    if not names:
        raise GlyphlineError(f"{root} is empty. Name {_EXPECTED}.")
    others = [name for name in names if not has_image_suffix(name)]
    chosen = _chosen(root, others, settings.labels)
    idx = [root / name for name in chosen if is_idx_name(name)]
    kinds = {root / name: kind for name in chosen if (kind := database_kind(root / name))}
    onehot = [name for name in chosen if _ONEHOT_NAME.search(name)]
    # Beside many image files, a Parquet file may be a copy of them, or about something else.
    few_images = len(names) - len(others) <= _MAX_LOOSE_IMAGES
    wants_parquet = settings.format == "parquet" or (
        settings.format == "auto" and (settings.labels or few_images)
    )
    parquet = [n for n in chosen if wants_parquet and _is_parquet_of_images(root / n, opened)]
    if idx and settings.format in ("auto", "idx"):
        source = _open_idx([root / name for name in others], idx, settings)
    elif kinds and settings.format in ("auto", "caffe", "lmdb"):
        source = _open_databases(root, kinds, settings, opened)
    elif onehot and settings.format in ("auto", "onehot"):
        source = read_onehot(root, onehot, _alphabet(root, settings.alphabet))
    elif parquet:
        source = read_parquet(root, parquet, settings, opened)
    elif settings.format in ("idx", "caffe", "onehot", "lmdb", "parquet"):
        raise _not_as_chosen(root, settings.format)
    else:
        images, rest = split_images(root, names)
        reader, pattern = _label_reader(root, images, settings, opened), settings.name_pattern
        named = chosen if settings.labels else None
        if settings.unlabelled and (inner := Entry.of(settings.unlabelled).relative_to(root)):
            # Their names are no labels. A label file's rows may still point at some of them.
            images = [name for name in images if not name.startswith(f"{inner}/")] or images
        return read_image_folder(root, images, rest, named, settings.format, pattern, reader)
    read = set(source.files)
    warn_of_unread([file for name in names if (file := root / name) not in read])
    return source


def _without_own_outputs(root: Entry, names: list[str]) -> list[str]:
    """Leave out glyphline's JSON files, and any records that an earlier run put in the source."""
    manifests = (root / name for name in names if name.endswith(Manifest.FILE))
    records = [file.parent for file in manifests if (file.parent / SKIPPED_FILE).is_file()]
    if root in records:
        raise GlyphlineError(
            f"{root} holds records already. Give it to `glyphline train` or `glyphline dump`."
        )
    ours = tuple(f"{folder.relative_to(root)}/" for folder in records)
    notes = PreparedData.FILE, DumpInfo.FILE
    return [name for name in names if name not in notes and not name.startswith(ours)]


def _chosen(root: Entry, names: list[str], pattern: str | None) -> list[str]:
    """The files that convert.labels matches, by their own names or by their folders'."""
    if not pattern:
        return names
    glob = pattern.replace("\\", "/").strip("/").removeprefix("./") or "*"
    paths = {name: PurePosixPath(root.name, name) for name in names}
    chosen = [name for name, path in paths.items() if path.match(glob) or path.parent.match(glob)]
    if not chosen:
        raise GlyphlineError(
            f"convert.labels={pattern} matches no file in {root}. For a label file that lies "
            "elsewhere, name it as the source, and set convert.images."
        )
    return chosen


def _label_reader(
    root: Entry, images: list[str] | None, settings: SourceSettings, opened: OpenFiles
) -> LabelFileReader:
    return LabelFileReader(
        index=ImageIndex(root, images, settings.images, opened),
        is_cntk=None if settings.format == "auto" else settings.format == "cntk",
        image_column=settings.columns.image,
        text_column=settings.columns.text,
        group_column=settings.group,
        boxes=settings.boxes,
        encoding=settings.encoding,
        classes=chosen_classes(settings.classes, settings.encoding),
        alphabet=settings.alphabet,
    )


def _open_idx(beside: list[Entry], wanted: list[Entry], settings: SourceSettings) -> Source:
    classes = chosen_classes(settings.classes, encoding := settings.encoding)
    found = read_idx_pairs(beside, wanted, classes, settings.alphabet, settings.transpose, encoding)
    return replace(found, uses=("classes", "transpose"))


def _is_parquet_of_images(file: Entry, opened: OpenFiles) -> bool:
    return file.suffix == ".parquet" and file.is_file() and holds_images(file, opened)


def _open_databases(
    root: Entry, kinds: dict[Entry, Kind], settings: SourceSettings, opened: OpenFiles
) -> Source:
    if settings.format != "caffe":
        if all(kind == "lmdb" and is_text_lmdb(file, opened) for file, kind in kinds.items()):
            return read_text_lmdbs(root, list(kinds), opened)
        if settings.format == "lmdb":
            raise _not_as_chosen(root, settings.format)
    classes = chosen_classes(settings.classes, settings.encoding)
    classes = classes or classes_of(_alphabet(root, settings.alphabet))
    return read_caffe_databases(root, kinds, classes, opened)


def _alphabet(root: Entry, given: str | None) -> str | None:
    """The symbols in class order. `dump` notes them beside what it writes."""
    for note in root / DumpInfo.FILE, root.parent / DumpInfo.FILE:
        if not given and note.is_file():
            return DumpInfo.parse(note.read(MAX_TEXT_BYTES), Path(str(note))).alphabet
    return given


def _is_binary(start: bytes) -> bool:
    # UTF-16 text has zero bytes, but no other control codes, unless it begins with its mark.
    marked = start.startswith((b"\xff\xfe", b"\xfe\xff"))
    return not marked and re.search(rb"[\1-\10\16-\32]", start[:8]) is not None


def _not_as_chosen(entry: Entry, kind: str) -> GlyphlineError:
    return GlyphlineError(
        f"{entry} does not hold what convert.format={kind} reads. Leave that unset to have the "
        "format detected."
    )
