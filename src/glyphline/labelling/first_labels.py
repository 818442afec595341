"""Labelling a folder of images."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from glyphline.core.errors import GlyphlineError
from glyphline.core.labels import NO_TEXT, UNREADABLE
from glyphline.images.boxes import Box, Corners, as_corners
from glyphline.images.decoding import decode
from glyphline.images.preprocessing import is_camera_shaped
from glyphline.images.pyramid import Pyramid
from glyphline.images.samples import pixel_digest, position, split_at
from glyphline.labelling import suggesting
from glyphline.labelling.folder import ImageFolder
from glyphline.labelling.job import Answer, Hints, Job
from glyphline.labelling.sheet import CORRECTIONS, MAX_HEADER_ROW, Form, Sheet, open_sheet
from glyphline.labelling.suggesting import HIGH_CONFIDENCE, Suggestion
from glyphline.model.base import base_locator
from glyphline.reading.onnx_model import OnnxModel
from glyphline.reading.spotting import is_spanned
from glyphline.sources.delimited import CUTTERS, SEPARATORS
from glyphline.sources.entry import Entry, OpenFiles
from glyphline.sources.image_paths import ImageIndex, PathResolver
from glyphline.sources.label_history import Label, LabelHistory
from glyphline.sources.source import fair_place, split_of_folder, split_of_word

log = logging.getLogger(__name__)


class FirstLabels(Job):
    """Typing labels for images that have none, with a model's suggestions."""

    kind = "label"

    def __init__(
        self,
        folder: Path,
        names: Sequence[str],
        sheet: Sheet,
        model: OnnxModel | None,
        pattern: str | None,
        picked: bool,
        fractions: tuple[float, float],
    ) -> None:
        """`fractions` are convert.val_fraction and convert.test_fraction."""
        own = model.info.pattern if model and pattern is None else pattern
        super().__init__(folder, names, sheet, Hints(own, model.info.alphabet if model else ""))
        self._picked, self._fractions = picked, fractions
        self._finds_text = bool(model and model.locator)
        self._bit_depth = model.info.preprocessing.bit_depth if model else None
        self._suggest = suggesting.from_model(model) if model else suggesting.from_base()

    def image(self, name: str) -> Image.Image:
        return decode(self.folder / name, self._bit_depth)

    def suggestion(self, name: str, turns: int, box: Corners | None) -> Suggestion:
        image, symbols = self.image(name), self.hints.symbols
        if box:
            return self._suggest(Box.of(box).as_listed().cut_from(image), symbols, True)
        turned = image.rotate(-90 * turns, expand=True)
        guess = self._suggest(turned, symbols, False)
        if not self._is_photograph(name, image):
            return guess
        if self._finds_text and turns:
            box = guess.box and _unturned(guess.box, turned.size, turns)
            guesses = guess._replace(box=box), self._suggest(image, symbols, False)
            guess = max(guesses, key=lambda each: each.confidence)
        elif not self._finds_text and not (
            guess.confidence >= HIGH_CONFIDENCE and is_spanned(base_locator(), Pyramid(turned))
        ):
            guess = Suggestion()  # unless it is a large crop, only a locator knows what is meant
        return guess._replace(size=image.size)

    def _is_photograph(self, name: str, image: Image.Image) -> bool:
        boxed = self._sheet.labels.get(name, Label()).box
        return bool(boxed) or self._finds_text or is_camera_shaped(*image.size)

    def may_confirm_in_bulk(self, name: str) -> bool:
        """Only for the training split, so that no model is scored on model-labelled images."""
        marked = split_of_word(self._sheet.labels.get(name, Label()).split)
        if marked or self._picked:
            return marked in (None, "train")
        if split_of_folder(f"{self.folder.name}/{name}".rpartition("/")[0]) in ("val", "test"):
            return False
        # A whole photograph is split by its name, and a crop by its pixels.
        image = self.image(name)
        places = [] if self._finds_text else [position("", pixel_digest(image))]
        places += [position(self._sheet.cell_of(name))] * self._is_photograph(name, image)
        return all(split_at(place, *self._fractions) == "train" for place in places)

    def _is_done(self, name: str, label: Label) -> bool:
        return bool(label.text) or label.source == NO_TEXT

    def _to_store(self, answer: Answer, before: Label) -> Label:
        # A label that is only being changed stays where it is, which may be the test split.
        split = before.split or ("train" if self._picked and not before.text else "")
        text = UNREADABLE if answer.source == "unreadable" else answer.text
        return Label(text, answer.source, split)


class FirstBoxes(FirstLabels):
    """Drawing boxes round texts that have been typed."""

    kind = "boxes"

    def _is_photograph(self, name: str, image: Image.Image) -> bool:
        return True

    def _is_done(self, name: str, label: Label) -> bool:
        boxed = bool(label.box) and all(box for _, box in label.others)
        return boxed or label.text in ("", UNREADABLE)


@contextmanager
def first_labels(
    folder: ImageFolder,
    out: Path,
    model: OnnxModel | None,
    pattern: str | None,
    order: Path | None,
    fractions: tuple[float, float],
    boxes: bool = False,
) -> Iterator[FirstLabels]:
    """With `boxes`, the job is to draw those for the texts that `out` has."""
    path = folder.path
    if folder.holds_readings(out):
        raise GlyphlineError(
            f"{out} holds a model's readings, which are not labels. Rename it, or choose another "
            "--out."
        )
    # Shuffled, so that the first hundred are a fair sample even of a video's frames.
    names = _ordered(folder, order) if order else sorted(folder.names, key=fair_place)
    if not boxes and (elsewhere := folder.labels(but=out)):
        before, names = len(names), [n for n in names if folder.absolute(n) not in elsewhere]
        if not names:
            raise GlyphlineError(
                f"Every image has a label in another file, in or above {path}. To change those, "
                "give that file as --out."
            )
        log.info("Leaving out %s image(s) that other files label.", f"{before - len(names):,}")
    resolver = folder.resolver(out)
    with open_sheet(out, Form("image", resolver.name_of, resolver.cell_of)) as sheet:
        if boxes:
            names = [n for n in names if sheet.labels.get(n, Label()).text not in ("", UNREADABLE)]
            if not names:
                raise GlyphlineError(
                    f"{out} has no text for any image of {path}. Type the texts first, without "
                    "--boxes, or name their file with --out."
                )
        job = FirstBoxes if boxes else FirstLabels
        yield job(path, names, sheet, model, pattern, bool(order), fractions)


def restore_labels(file: Path) -> int:
    """Brings back what another program has undone in a label file or in corrections."""
    if not (history := LabelHistory(file)).path.is_file():
        raise GlyphlineError(f"`label` has saved nothing in {file}. Name the file that it wrote.")
    form, entry = CORRECTIONS, Entry.of(file)
    if history.column != form.key:
        resolver = PathResolver(entry, ImageIndex(entry.parent, None, None, OpenFiles()), None)

        def name_of(cell: str) -> str | None:
            found = resolver.find(cell)
            return os.path.normpath(found.path) if isinstance(found, Entry) else None

        cells = {name_of(cell): cell for cell in history.saved}
        form = Form(history.column, name_of, cells.__getitem__)
    with open_sheet(file, form) as sheet:
        if undone := sheet.undone:
            sheet.put(undone)
        return len(undone)


def _unturned(box: Corners, size: tuple[int, int], turns: int) -> Corners:
    """From an image of that `size`, which has had so many quarter turns clockwise."""
    points, (width, height) = np.array(box), size
    for _ in range(turns):
        points, width, height = np.c_[points[:, 1], width - points[:, 0]], height, width
    return as_corners(points)


def _ordered(folder: ImageFolder, order: Path) -> list[str]:
    """The images that a file lists, as `pick` does, also once a spreadsheet has saved it."""
    lines, resolver = Entry.of(order).text(None).split("\n"), folder.resolver(order)
    here = folder.resolver(Path("here"))
    for syntax in SEPARATORS:
        for header in islice(CUTTERS[syntax](lines), MAX_HEADER_ROW):
            if "image" in (names := [cell.lower() for cell in header.cells]):
                rows = (
                    row for row in CUTTERS[syntax](lines) if (row.line or 0) > (header.line or 0)
                )
                cells = list(filter(None, (row.cell(names.index("image")) for row in rows)))
                found = [here.name_of(cell) or resolver.name_of(cell) for cell in cells]
                if not any(found):
                    raise GlyphlineError(f"{order} lists no image of {folder.path}.")
                if lacking := found.count(None):
                    log.warning("%d row(s) of %s name no image of %s.", lacking, order, folder.path)
                return list(dict.fromkeys(filter(None, found)))
    raise GlyphlineError(f"{order} has no `image` column. Name a file that `pick` wrote.")
