"""A folder of image files: deciding where its labels are, and reading them from there.

They may be in label files, in a text file (a sidecar) beside each image, or in the images' paths.
"""

import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from glyphline.core.errors import GlyphlineError
from glyphline.files.image_files import has_image_suffix, starts_like_an_image, warn_of_unread
from glyphline.sources.archive import TAR_SUFFIXES
from glyphline.sources.classes import decode_character_indices
from glyphline.sources.entry import Entry
from glyphline.sources.image_set import ImageSet
from glyphline.sources.readers import label_files
from glyphline.sources.readers.label_file import LabelFile, LabelFileReader
from glyphline.sources.readers.names import Names
from glyphline.sources.readers.sidecars import find_sidecars, hold_detections, read_sidecars
from glyphline.sources.settings import Format
from glyphline.sources.source import Source, key_of, shuffled_place, split_of_file

log = logging.getLogger(__name__)

_OTHER_LABEL_SUFFIXES = (
    ".xlsx",
    ".xls",
    ".ods",
    ".xml",
    ".parquet",
    ".mat",
    ".npy",
    ".pkl",
    ".yaml",
)
_MASK = "_mask.png"  # which trdg writes beside an image
_MAX_CHANCE_MATCHES = 0.2  # the share of labels that may resemble their file names by chance
_MIN_ROWS = 5  # of a short label file whose name does not say what it is
_NOT_LABELS = (
    "lists no images with their text. If it should, check that its paths lead to the images, or "
    "set convert.images, convert.columns.image and convert.columns.text."
)


class _Folder(NamedTuple):
    """Its visible files by kind, each as a path below `root`."""

    root: Entry
    images: list[str]
    others: set[str]  # all that are not images
    sidecars: dict[str, str]  # of each image that has one
    text_files: list[str]  # other than sidecars: label files and split lists are among them


def read_image_folder(
    root: Entry,
    images: list[str],
    others: set[str],
    chosen: list[str] | None,
    kind: Format,
    name_pattern: str | None,
    reader: LabelFileReader,
) -> Source:
    """`chosen` are the files that convert.labels matches, and `kind` is convert.format."""
    sidecars = find_sidecars(images, others)
    text_files = sorted(filter(label_files.may_hold_labels, others - set(sidecars.values())))
    if kind == "auto" and hold_detections(root, sidecars):
        sidecars = {}
    folder = _Folder(root, images, others, sidecars, text_files)

    # The user has said that the labels are in label files.
    if kind in ("labels", "cntk") or (kind == "auto" and chosen):
        if chosen:
            files = label_files.find_label_files(root, chosen, reader, chosen=True)
        else:
            files = label_files.without_side_files(_find_label_files(folder, reader))
        if not files:
            raise GlyphlineError(f"{root / chosen[0] if chosen else root} {_NOT_LABELS}")
        return _from_label_files(folder, files, reader)

    # The user has said that they are elsewhere.
    if kind != "auto" or name_pattern:
        kind = "names" if kind == "auto" else kind
        return _from_sidecars_or_paths(folder, kind, name_pattern, [], reader)

    # Otherwise label files come first, unless they only add to the sidecars or the names.
    found = _find_label_files(folder, reader)
    if _are_the_main_labels(files := label_files.without_side_files(found), folder):
        return _from_label_files(folder, files, reader)
    typed = [file for file in found if file.is_typed]
    return _from_sidecars_or_paths(folder, "auto", None, typed, reader)


def read_one_label_file(file: Entry, reader: LabelFileReader) -> Source:
    """For a label file that is itself named as the source."""
    if not (labels := reader.read(file, file.name)):
        raise GlyphlineError(f"{file} {_NOT_LABELS}")
    if split := split_of_file(file.name):
        beside = filter(label_files.may_hold_labels, file.parent.names(depth=0))
        if other := next((n for n in beside if split_of_file(n) not in (None, split)), None):
            log.warning(
                "%s is in the same folder, but is not read. To use both files as splits, name "
                "the folder as the source.",
                other,
            )
    return _with_indices_decoded(
        label_files.joined([labels]), file.parent, file.parent.names(depth=0), reader
    )


def split_images(root: Entry, names: list[str]) -> tuple[list[str], set[str]]:
    """The images among `names`, in the order in which to convert them, and the other files."""
    images = [name for name in names if _is_image(root, name)]
    if any(name.endswith(_MASK) for name in images):
        masks = {name.rpartition(".")[0] + _MASK for name in images}
        images = [name for name in images if name not in masks]
    return sorted(images, key=lambda name: shuffled_place(key_of(name))), set(names) - set(images)


def _find_label_files(folder: _Folder, reader: LabelFileReader) -> list[LabelFile]:
    """Workbooks and Parquet files count only if no text file has labels of the user's own.

    Beside such a text file, they are what it was exported from.
    """
    files = label_files.find_label_files(folder.root, folder.text_files, reader, chosen=False)
    labelled = (sample for file in files for sample in file.samples if sample.text)
    if all(file.is_typed for file in files) and all(sample.label_source for sample in labelled):
        names = sorted(n for n in folder.others if n.lower().endswith(label_files.BINARY_SUFFIXES))
        binary = label_files.find_label_files(folder.root, names, reader, chosen=False)
        files += [file for file in binary if not file.is_typed]
    return files


def _are_the_main_labels(files: list[LabelFile], folder: _Folder) -> bool:
    images = ImageSet(folder.root, folder.images)
    if not files or not _label_enough(files, images, len(folder.sidecars)):
        return False
    if all(file.is_typed for file in files):
        # The labelling page skips images with a sidecar, and may have been used to correct names.
        return not folder.sidecars and not _correct_names(files, images)
    return True


def _label_enough(files: list[LabelFile], images: ImageSet, sidecar_count: int) -> bool:
    """False for a short list, such as one of corrections, among images labelled otherwise."""
    rows = [sample for file in files for sample in file.samples]
    if len(rows) < sidecar_count:
        return False
    if len(rows) > len(images.names) / 10 or Names(images).refusal(strict=True):
        return True
    # A correction is much like the name that it corrects. A first label is nothing like it.
    alike = sum(_is_in_the_path(row.text, row.key) for row in rows)
    named_so = any(label_files.LABEL_WORD.search(file.name) for file in files)
    return alike <= len(rows) * _MAX_CHANCE_MATCHES and (named_so or len(rows) >= _MIN_ROWS)


def _correct_names(files: list[LabelFile], images: ImageSet) -> bool:
    """Whether the rows show that the names are labels: they are the same but for a typo or two."""
    if (names := Names(images)).refusal(strict=True):
        return False
    named = {sample.key: sample.text for sample in names.read_guessed(None).samples()}
    pairs = [(row.text, named.get(row.key, "")) for file in files for row in file.samples]
    alike = [len(a) == len(b) and Levenshtein.normalized_similarity(a, b) >= 0.5 for a, b in pairs]
    return len(pairs) < len(named) and sum(alike) > len(pairs) / 2


def _is_in_the_path(text: str, key: str) -> bool:
    """Allowing for a typo or two."""
    parts = re.split(r"[/_]", key.rpartition(".")[0].lower() or key.lower())
    return any(Levenshtein.normalized_similarity(text.lower(), part) >= 0.5 for part in parts)


def _from_label_files(folder: _Folder, files: list[LabelFile], reader: LabelFileReader) -> Source:
    root = folder.root
    source = _with_indices_decoded(label_files.joined(files), root, folder.others, reader)
    if unlisted := set(folder.images) - label_files.listed_images(source.samples(), root):
        count, first = f"{len(unlisted):,}", root / min(unlisted)
        log.warning("%s image(s) have no usable row in a label file, such as %s.", count, first)
    warn_of_unread({root / name for name in folder.others}.difference(source.files))
    return source


def _with_indices_decoded(
    source: Source, root: Entry, names: Iterable[str], reader: LabelFileReader
) -> Source:
    if reader.classes:
        return source
    beside = (file for name in sorted(names) if (file := root / name) not in source.files)
    return decode_character_indices(source, beside, reader.encoding)


def _from_sidecars_or_paths(
    folder: _Folder,
    kind: Format,
    name_pattern: str | None,
    typed: list[LabelFile],
    reader: LabelFileReader,
) -> Source:
    """The labels that the labelling page has saved in the `typed` files take precedence."""
    root, images, others, sidecars, text_files = folder
    if not images:
        raise _no_images(folder)
    splits, lists = label_files.read_split_lists(root, text_files, reader.index, reader.encoding)
    by_name, unread = Names(ImageSet(root, images, splits)), others - set(lists)
    min_sidecars = 0 if typed else len(images) / 10

    if kind == "sidecars" or (kind == "auto" and len(sidecars) > min_sidecars):
        if typed:  # an image without a sidecar is then not labelled yet, which is no fault
            images = [name for name in images if name in sidecars]
        source = read_sidecars(ImageSet(root, images, splits), sidecars, reader.encoding)
        unread -= set(sidecars.values())
    elif kind == "folders" or (kind == "auto" and by_name.are_in_class_folders()):
        source = by_name.read_folders()
    elif name_pattern:
        source = by_name.read_matched(name_pattern)
    elif kind == "names":
        source = by_name.read_guessed(refusal=None)
    else:
        by_name = by_name.without_unlabelled_splits()
        source = by_name.read_guessed(_refusal_of_names(root, by_name, unread, reader))
    source = label_files.with_typed(source, typed)
    warn_of_unread({root / name for name in unread}.difference(source.files))
    return source


def _refusal_of_names(
    root: Entry, by_name: Names, others: set[str], reader: LabelFileReader
) -> str | None:
    """The error for names that are plainly not labels, with the file that may hold the labels."""
    unread = {name for name in others if name.lower().endswith(_OTHER_LABEL_SUFFIXES)}
    suspects = sorted(unread.union(filter(label_files.may_hold_labels, others)))
    if not (reason := by_name.refusal(strict=bool(suspects))):
        return None
    if not suspects:
        problem = f"{root} has no label file"
    elif label_files.holds_readings(root / suspects[0], reader):
        problem = f"{root / suspects[0]} holds a model's readings, not labels"
    elif suspects[0].lower().endswith((*label_files.TEXT_SUFFIXES, *label_files.BINARY_SUFFIXES)):
        problem = f"{root / suspects[0]} {_NOT_LABELS[:-1]}"
    else:
        problem = f"{root / suspects[0]} cannot be read: if it holds the labels, save it as CSV"
    return (
        f"{problem}. {reason}. If the file names do hold the text, set convert.name_pattern, as "
        "in '(.+)' or '_(.+)'; if their folders do, set convert.format=folders."
    )


def _no_images(folder: _Folder) -> GlyphlineError:
    archives = [name for name in folder.others if name.lower().endswith((".zip", *TAR_SUFFIXES))]
    if archives:
        hint = f"To read {min(archives)}, name it as the source."
    elif folder.text_files:
        hint = f"Its {folder.text_files[0]} {_NOT_LABELS}"
    else:
        hint = f"It has only other files, such as {min(folder.others)}."
    return GlyphlineError(f"{folder.root} holds no images, IDX files or databases. {hint}")


def _is_image(root: Entry, name: str) -> bool:
    if has_image_suffix(name):
        return True
    with suppress(OSError, GlyphlineError):  # it is counted among the files that are not read
        if not name.lower().endswith(label_files.TEXT_SUFFIXES) and (root / name).is_file():
            return starts_like_an_image((root / name).start())
    return False
