"""Image files: whether their labels are in label files, beside each one, or in their names."""

import logging
import re
from collections.abc import Iterable
from contextlib import suppress

from rapidfuzz.distance import Levenshtein

from glyphline.core.errors import GlyphlineError
from glyphline.files.image_files import has_image_suffix, starts_like_an_image, warn_of_unread
from glyphline.sources.archive import TAR_SUFFIXES
from glyphline.sources.classes import spelt_out
from glyphline.sources.entry import Entry
from glyphline.sources.image_set import ImageSet
from glyphline.sources.readers import label_files
from glyphline.sources.readers.label_file import LabelFile, LabelFileReader
from glyphline.sources.readers.names import Names
from glyphline.sources.readers.sidecars import find_sidecars, hold_detections, read_sidecars
from glyphline.sources.source import Source, key_of, shuffled_place, split_of_file

log = logging.getLogger(__name__)

_UNREAD_LABELS = (".xlsx", ".xls", ".ods", ".xml", ".parquet", ".mat", ".npy", ".pkl", ".yaml")
_MASK = "_mask.png"  # which trdg writes beside an image
_ALIKE_BY_CHANCE, _SEVERAL = 0.2, 5
_NOT_LABELS = (
    "lists no images with their text. If it should, check that its paths lead to the images, or "
    "set convert.images, convert.columns.image and convert.columns.text."
)


def read_one_label_file(file: Entry, reader: LabelFileReader) -> Source:
    if not (labels := reader.read(file, file.name)):
        raise GlyphlineError(f"{file} {_NOT_LABELS}")
    if split := split_of_file(file.name):
        beside = filter(label_files.may_hold_labels, file.parent.names(depth=0))
        if other := next((n for n in beside if split_of_file(n) not in (None, split)), None):
            log.warning("%s lies beside it. Name their folder to keep both as splits.", other)
    return _spelt_out(label_files.joined([labels]), file.parent, file.parent.names(depth=0), reader)


def split_images(root: Entry, names: list[str]) -> tuple[list[str], set[str]]:
    """The images among `names`, in the order in which to convert them, and the other files."""
    images = [name for name in names if _is_image(root, name)]
    if any(name.endswith(_MASK) for name in images):
        masks = {name.rpartition(".")[0] + _MASK for name in images}
        images = [name for name in images if name not in masks]
    return sorted(images, key=lambda name: shuffled_place(key_of(name))), set(names) - set(images)


def read_image_folder(
    root: Entry,
    images: list[str],
    others: set[str],
    chosen: list[str] | None,
    kind: str,
    name_pattern: str | None,
    reader: LabelFileReader,
) -> Source:
    """`chosen` are the files that convert.labels matches, and `kind` is convert.format."""
    sidecars = find_sidecars(images, others)
    texts = sorted(filter(label_files.may_hold_labels, others - set(sidecars.values())))
    if kind == "auto" and hold_detections(root, sidecars):
        sidecars = {}
    if kind == "auto" and name_pattern and not chosen:
        kind = "names"
    typed: list[LabelFile] = []  # by `label`, and not all that the folder has
    if kind in ("auto", "labels", "cntk"):
        files = label_files.find_label_files(root, chosen or texts, reader, bool(chosen))
        typed = [file for file in files if file.is_typed]
        # Beside any other text file, these are what it was saved from.
        rows = (sample for file in files for sample in file.samples if sample.text)
        if files == typed and not chosen and all(sample.label_source for sample in rows):
            binary = sorted(n for n in others if n.lower().endswith(label_files.BINARY_SUFFIXES))
            found = label_files.find_label_files(root, binary, reader, False)
            files = files + [file for file in found if not file.is_typed]
        files = files if chosen else label_files.without_side_files(files)
        insisted = bool(chosen) or kind != "auto"
        beside_sidecars = sidecars and files == typed  # `label` passes over their images
        enough = files and _label_enough(files, ImageSet(root, images), len(sidecars))
        beside_names = enough and files == typed and _correct_names(files, ImageSet(root, images))
        if files and (insisted or (enough and not (beside_sidecars or beside_names))):
            return _from_label_files(root, files, images, others, reader)
        if insisted:
            raise GlyphlineError(f"{root / chosen[0] if chosen else root} {_NOT_LABELS}")
    if not images:
        hint = f" Its {texts[0]} {_NOT_LABELS}" if texts else f" It has {min(others)}."
        if zips := sorted(
            name for name in others if name.lower().endswith((".zip", *TAR_SUFFIXES))
        ):
            hint = f" To read {zips[0]}, name it as the source."
        raise GlyphlineError(f"{root} holds no images, IDX files or databases.{hint}")

    splits, split_lists = label_files.read_split_lists(root, texts, reader.index, reader.encoding)
    image_set = ImageSet(root, images, splits)
    by_name = Names(image_set)
    others -= set(split_lists)
    least_sidecars = 0 if typed else len(images) / 10
    if kind == "sidecars" or (kind == "auto" and len(sidecars) > least_sidecars):
        if typed:  # the rest are then not labelled yet, which is no fault
            image_set = ImageSet(root, [name for name in images if name in sidecars], splits)
        source = read_sidecars(image_set, sidecars, reader.encoding)
        others -= set(sidecars.values())
    elif kind == "folders" or (kind == "auto" and by_name.are_in_class_folders()):
        source = by_name.read_folders()
    elif name_pattern:
        source = by_name.read_matched(name_pattern)
    else:
        doubt = None
        if kind == "auto":
            by_name = by_name.without_unlabelled_splits()
            doubt = _doubt_of_names(root, by_name, others, reader)
        source = by_name.read_guessed(doubt)
    source = label_files.with_typed(source, typed)
    warn_of_unread({root / name for name in others}.difference(source.files))
    return source


def _is_image(root: Entry, name: str) -> bool:
    if has_image_suffix(name):
        return True
    with suppress(OSError, GlyphlineError):  # it is counted among the files that are not read
        if not name.lower().endswith(label_files.TEXT_SUFFIXES) and (root / name).is_file():
            return starts_like_an_image((root / name).start())
    return False


def _label_enough(files: list[LabelFile], images: ImageSet, sidecar_count: int) -> bool:
    """False for a short list, such as one of corrections, among images labelled otherwise."""
    rows = [sample for file in files for sample in file.samples]
    if len(rows) < sidecar_count:
        return False
    if len(rows) > len(images.names) / 10 or Names(images).refusal(wary=True):
        return True
    # A correction is much like the name that it corrects. A first label is nothing like it.
    alike = sum(_is_in_the_path(row.text, row.key) for row in rows)
    named_so = any(label_files.LABEL_WORD.search(file.name) for file in files)
    return alike <= len(rows) * _ALIKE_BY_CHANCE and (named_so or len(rows) >= _SEVERAL)


def _correct_names(files: list[LabelFile], images: ImageSet) -> bool:
    """Whether the rows show that the names are labels: they are the same but for a slip or two."""
    if (names := Names(images)).refusal(wary=True):
        return False
    named = {sample.key: sample.text for sample in names.read_guessed(None).samples()}
    pairs = [(row.text, named.get(row.key, "")) for file in files for row in file.samples]
    alike = [len(a) == len(b) and Levenshtein.normalized_similarity(a, b) >= 0.5 for a, b in pairs]
    return len(pairs) < len(named) and sum(alike) > len(pairs) / 2


def _is_in_the_path(text: str, key: str) -> bool:
    """But for a slip or two."""
    parts = re.split(r"[/_]", key.rpartition(".")[0].lower() or key.lower())
    return any(Levenshtein.normalized_similarity(text.lower(), part) >= 0.5 for part in parts)


def _from_label_files(
    root: Entry,
    files: list[LabelFile],
    images: list[str],
    others: set[str],
    reader: LabelFileReader,
) -> Source:
    source = _spelt_out(label_files.joined(files), root, others, reader)
    if unlisted := set(images) - label_files.listed_images(source.samples(), root):
        count, first = f"{len(unlisted):,}", root / min(unlisted)
        log.warning("%s image(s) have no usable row in a label file, such as %s.", count, first)
    warn_of_unread({root / name for name in others}.difference(source.files))
    return source


def _spelt_out(
    source: Source, root: Entry, names: Iterable[str], reader: LabelFileReader
) -> Source:
    if reader.classes:
        return source
    beside = (file for name in sorted(names) if (file := root / name) not in source.files)
    return spelt_out(source, beside, reader.encoding)


def _doubt_of_names(
    root: Entry, by_name: Names, others: set[str], reader: LabelFileReader
) -> str | None:
    unread = {name for name in others if name.lower().endswith(_UNREAD_LABELS)}
    suspects = sorted(unread.union(filter(label_files.may_hold_labels, others)))
    if not (reason := by_name.refusal(wary=bool(suspects))):
        return None
    if not suspects:
        problem = f"{root} has no label file"
    elif label_files.holds_readings(root / suspects[0], reader):
        problem = f"{root / suspects[0]} holds a model's readings, which are no labels"
    elif suspects[0].lower().endswith((*label_files.TEXT_SUFFIXES, *label_files.BINARY_SUFFIXES)):
        problem = f"{root / suspects[0]} {_NOT_LABELS[:-1]}"
    else:
        problem = f"{root / suspects[0]} cannot be read: if it holds the labels, save it as CSV"
    return (
        f"{problem}. {reason}. If they do hold the text, set convert.name_pattern, as in '(.+)' "
        "or '_(.+)'; if their folders do, set convert.format=folders."
    )
