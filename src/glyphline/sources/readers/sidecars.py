"""Images that each have their text in a file beside them: `a.gt.txt`, `a.txt` or `a.png.txt`."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from glyphline.files.text import CERTAIN, UNICODE, decode_start, encoding_of, warn_of_guess
from glyphline.images.samples import SkipReason
from glyphline.sources.archive import UnreadableFileError
from glyphline.sources.entry import Entry
from glyphline.sources.image_set import ImageSet
from glyphline.sources.source import Sample, Source, with_unique_keys
from glyphline.sources.table import Row

_Label = str | SkipReason | list[Row]  # the last has a text for each box

_MAX_BYTES = 2**16
_OCROPUS_STEP = re.compile(r"\.(bin|nrm)$")  # `a.bin.png` goes with `a.gt.txt`
_TWIN_FOLDER = re.compile(r"(^|/)(?:image|img|label|text|txt|gt|annotation)s?/")
_FOLDER = re.compile(r"^(.*/|)")
_QUAD = re.compile(r"((?:-?\d+, ?){8})(.*)")  # ICDAR's and SROIE's lines
_BOX = re.compile(r"\d+( [01]?\.\d+){4}")


def find_sidecars(images: Iterable[str], others: Iterable[str]) -> dict[str, str]:
    """The name of each image's sidecar, for those that have one."""
    texts = {name for name in others if name.lower().endswith(".txt")}
    loosely = {_loose(name): name for name in sorted(texts)}
    found = {}
    for image in images if texts else ():
        stem = _OCROPUS_STEP.sub("", posixpath.splitext(image)[0])
        names = (
            f"{stem}.gt.txt",
            f"{stem}.txt",
            f"{image}.txt",
            _FOLDER.sub(r"\1gt_", stem, 1) + ".txt",
        )
        exact = (name for name in names if name in texts)
        near = (loosely[key] for key in map(_loose, names) if key in loosely)
        if sidecar := next(exact, None) or next(near, None):
            found[image] = sidecar
    return found


def read_sidecars(images: ImageSet, sidecars: dict[str, str], encoding: str | None) -> Source:
    labels: dict[str, _Label] = {}
    contents: dict[Entry, bytes] = {}
    for image, sidecar in sidecars.items():
        try:
            contents[images.root / sidecar] = (images.root / sidecar).read(_MAX_BYTES)
        except UnreadableFileError as error:
            labels[image] = SkipReason("its text file cannot be read", error.reason)
        except OSError as error:
            labels[image] = SkipReason("its text file cannot be read", error.strerror or "")
    texts = _decoded(contents, encoding)
    for image in sidecars.keys() - labels.keys():
        labels[image] = _label(texts[images.root / sidecars[image]])

    def samples() -> Iterator[Sample]:
        for name in images.names:
            label = labels.get(name, SkipReason("there is no text file beside it"))
            sample = images.sample(name, label if isinstance(label, str) else "")
            if isinstance(label, list):
                photograph = sample._replace(photograph=sample.key)
                yield from with_unique_keys(_boxed(photograph, row) for row in label)
            else:
                yield sample._replace(image=label) if isinstance(label, SkipReason) else sample

    return Source("images with a text file beside each", samples)


def hold_detections(root: Entry, sidecars: dict[str, str]) -> bool:
    """Whether the first few are YOLO's, which have boxes and no text."""
    starts = []
    for name in islice(sidecars.values(), 3):
        with suppress(OSError, UnreadableFileError):
            starts.append(decode_start((root / name).start(256)))
    return bool(starts) and all(map(_BOX.match, starts))


def _decoded(contents: dict[Entry, bytes], given: str | None) -> dict[Entry, str]:
    """One label is too short to tell its code page by, so one is guessed from all that need it."""
    encodings = {file: encoding_of(data) for file, data in contents.items()}
    if others := [file for file in contents if encodings[file] not in UNICODE]:
        code_page = given or encoding_of(b"\n".join(contents[file] for file in others))
        encodings |= dict.fromkeys(others, code_page)
    # A label with a replacement character is skipped later, with its reason.
    texts = {file: data.decode(encodings[file], "replace") for file, data in contents.items()}
    guessed = [file for file in contents if encodings[file] not in CERTAIN]
    if guessed and not given:
        warn_of_guess(guessed[0], encodings[guessed[0]], texts[guessed[0]])
    return texts


def _boxed(sample: Sample, row: Row) -> Sample:
    return sample._replace(text=row.cell(0), image=row.reason or sample.image, box=row.box)


def _loose(name: str) -> str:
    """In any case, and with `labels/a.txt` in the same place as `images/a.txt`."""
    return _TWIN_FOLDER.sub(r"\1*/", name.lower())


def _label(text: str) -> _Label:
    lines = text.strip().splitlines() or [""]
    if _BOX.fullmatch(lines[0].strip()):
        return SkipReason("its text file holds boxes for object detection, not text")
    if all(quads := [_QUAD.fullmatch(line.strip()) for line in lines if line.strip()]) and quads:
        return [Row(None, [quad[2]]).boxed(quad[1].split(",")[:8]) for quad in quads if quad]
    return lines[0] if len(lines) == 1 else SkipReason("its text file holds several lines")
