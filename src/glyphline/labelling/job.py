"""A labelling job: a queue of images, the file that their texts go to, and hints about typos."""

import hashlib
import logging
import re
import threading
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field

from glyphline.core.errors import GlyphlineError
from glyphline.core.labels import MAX_LENGTH, NO_TEXT, NOT_TEXT, UNREADABLE, clean_text
from glyphline.images.boxes import Corners
from glyphline.labelling.shared_file import BusyFileError
from glyphline.labelling.sheet import Sheet, box_text
from glyphline.labelling.suggesting import Suggestion
from glyphline.reading.usual_format import usual_format
from glyphline.sources.label_history import Label
from glyphline.sources.source import key_of

log = logging.getLogger(__name__)

Item = dict[str, Any]  # an image and its label, as the page gets them

_MIN_LABELS_FOR_HINTS = 20
_MAX_LABELS_FOR_FORMAT = 500  # the most recent ones
_MAX_HISTORY = 200  # saved labels that the page can go back through
_MAX_UNDONE_SHOWN = 5
_MAX_TEXTS = 200  # in one photograph
_SAVE_TRIES = 3  # while another program keeps changing the file


class BoxedText(BaseModel, allow_inf_nan=False):
    text: str = Field(max_length=4 * MAX_LENGTH)
    box: Corners | None = None

    @classmethod
    def of(cls, text: str, box: str) -> "BoxedText":
        corners = np.array(box.split(), float).reshape(-1, 2).tolist() or None
        return cls.model_construct(text=text, box=corners)

    def stored(self) -> tuple[str, str]:
        return self.text, box_text(np.ravel(self.box or ()))


class Answer(BoxedText):
    name: str
    source: Literal["typed", "accepted", "bulk", "unreadable", "no_text", "kept"]
    was: str  # the text that the page showed as saved
    # Only for a whole photograph. Without them, its box and further rows stay as they are.
    others: list[BoxedText] | None = Field(None, max_length=_MAX_TEXTS)
    version: str = ""  # of the boxes and further texts that the page showed


class ChangedElsewhereError(GlyphlineError):
    def __init__(self, item: Item) -> None:
        super().__init__(f"Another tab or program has saved “{item['text']}” for {item['name']}.")
        self.item = item


class Hints:
    """What is unusual about a text, compared with the pattern and the labels so far."""

    def __init__(self, pattern: str | None, alphabet: str) -> None:
        """`alphabet` is a model's, or empty."""
        try:
            self._pattern = re.compile(pattern) if pattern else None
        except (re.error, OverflowError, RecursionError) as error:
            raise GlyphlineError(f"The pattern '{pattern}' is not valid: {error}.") from error
        self._alphabet = frozenset(alphabet)
        self.update([])

    def update(self, labels: Sequence[str]) -> None:
        enough = len(labels) >= _MIN_LABELS_FOR_HINTS
        self.symbols = self._alphabet.union("".join(labels) if enough or self._alphabet else "")
        recent = labels[-_MAX_LABELS_FOR_FORMAT:]
        self._usual_format = usual_format(recent) if enough and not self._pattern else None

    def about(self, text: str) -> list[str]:
        hints = []
        if text and self._pattern and not self._pattern.fullmatch(text):
            hints.append(f"Does not fit the pattern {self._pattern.pattern}")
        if text and self._usual_format and not re.fullmatch(self._usual_format.pattern, text):
            hints.append("No other label has this length and punctuation")
        if self.symbols and (new := [s for s in dict.fromkeys(text) if s not in self.symbols]):
            hints.append(f"New character: {', '.join(map(_with_unicode_name, new[:5]))}")
        return hints


class Job(ABC):
    """What the page works through: first labels, or a review. Threads may share it."""

    kind: str

    def __init__(self, folder: Path, names: Sequence[str], sheet: Sheet, hints: Hints) -> None:
        self.folder, self.names, self.hints, self._sheet = folder, names, hints, sheet
        # A page that was left open outlasts a restart, but must not label another folder.
        places = bytes(folder.resolve()) + b"\0" + bytes(sheet.path.resolve())
        self.id = hashlib.sha256(places).hexdigest()[:16]
        self._saved: set[str] = set()  # in this run
        self._done: set[str] = set()
        self._places = {name: place for place, name in enumerate(names)}
        self._lock = threading.RLock()
        self._counted: object = None  # the sheet's labels, which it replaces when it reads again
        self._refresh()

    def __contains__(self, name: str) -> bool:
        return name in self._places

    @abstractmethod
    def image(self, name: str) -> Image.Image: ...

    @abstractmethod
    def suggestion(self, name: str, turns: int, box: Corners | None) -> Suggestion:
        """For the image after so many quarter `turns`, or else for a `box` in the unturned one."""

    @abstractmethod
    def _is_done(self, name: str, label: Label) -> bool: ...

    @abstractmethod
    def _to_store(self, answer: Answer, before: Label) -> Label: ...

    def may_confirm_in_bulk(self, name: str) -> bool:
        return False

    def _texts(self) -> list[str]:
        """The labels that a new one is compared with."""
        texts = (label.text for label in self._sheet.labels.values())
        return [text for text in texts if text and text != UNREADABLE]

    def item(self, name: str) -> Item:
        label = self._sheet.labels.get(name, Label())
        return {
            "name": name,
            "text": label.text,
            "source": label.source,
            "done": name in self._done,
            "box": BoxedText.of(label.text, label.box).box,
            "others": [dict(BoxedText.of(*each)) for each in label.others],
            "version": _version(label),
        }

    def state(self) -> dict[str, Any]:
        with self._lock:
            self._refresh_unless_busy()
            newest = islice(
                filter(self._done.__contains__, reversed(self._sheet.labels)), _MAX_HISTORY
            )
            history = [self.item(name) for name in newest][::-1]
            return {
                "id": self.id,
                "kind": self.kind,
                "file": key_of(str(self._sheet.path)),
                "history": history,
            } | self.progress()

    def progress(self) -> dict[str, Any]:
        """With what another program has undone, if anything, so that each answer can say so."""
        with self._lock:
            counts = {"done": len(self._done), "total": len(self.names)}
            undone = self._sheet.undone
            some = [{"name": n, "text": undone[n].text} for n in islice(undone, _MAX_UNDONE_SHOWN)]
            return counts | ({"undone": {"count": len(undone), "items": some}} if undone else {})

    def waiting(self, after: str, count: int) -> list[Item]:
        with self._lock:
            self._refresh_unless_busy()
            return [self.item(name) for name in islice(self._waiting(after), count)]

    def save(self, answers: Sequence[Answer]) -> list[Item]:
        """Save all of them or none. Each comes back with the hints that its text had."""
        with self._lock:
            for _ in range(_SAVE_TRIES - 1):
                self._refresh()
                with suppress(BusyFileError):
                    return self._save(answers)
            self._refresh()
            return self._save(answers)

    def settle(self, restore: bool) -> None:
        """Brings back what another program has undone, or else lets the file stand."""
        with self._lock:
            self._refresh()
            if not restore:
                self._sheet.accept()
            elif self._sheet.undone:
                self._sheet.put(self._sheet.undone)
            self._count()

    def _save(self, answers: Sequence[Answer]) -> list[Item]:
        labels, hints = {}, {}
        for answer in answers:
            text = "" if answer.source in ("unreadable", NO_TEXT) else _checked_text(answer.text)
            before = self._sheet.labels.get(answer.name, Label())
            label = self._to_store(answer.model_copy(update={"text": text}), before)
            if answer.others is None and before.others:
                raise GlyphlineError(
                    f"{self._sheet.path} has several rows for {answer.name}. Edit them there."
                )
            label = label._replace(box=before.box)
            if answer.others is not None:
                others = (each.stored() for each in answer.others if text)
                label = label._replace(
                    box=answer.stored()[1] if text else "",
                    others=tuple((_checked_text(own) if own else "", box) for own, box in others),
                )
            seen = answer.others is None or _version(before) in (answer.version, _version(label))
            if before.text not in ("", answer.was, label.text) or not seen:
                raise ChangedElsewhereError(self.item(answer.name))
            labels[answer.name], hints[answer.name] = label, self.hints.about(text)
        self._sheet.put(labels)
        self._saved.update(labels)
        self._done -= labels.keys()
        self._done.update(name for name in labels if self._is_done(name, labels[name]))
        self.hints.update(self._texts())
        return [self.item(name) | {"hints": hints[name]} for name in labels]

    def _waiting(self, after: str) -> Iterator[str]:
        rest = islice(self.names, self._places.get(after, -1) + 1, None)
        return (name for name in rest if name not in self._done)

    def _refresh_unless_busy(self) -> None:
        """While another program is writing, the labels from before it will do to look at."""
        with suppress(BusyFileError):
            self._refresh()

    def _refresh(self) -> None:
        self._sheet.refresh()
        if (labels := self._sheet.labels) is not self._counted:
            # As when a spreadsheet saves the file as it was when it was opened.
            gone = (self._sheet.undone.keys() & self._saved) - labels.keys()
            if lost := {name: label for name, label in self._sheet.undone.items() if name in gone}:
                self._sheet.put(lost)
                log.warning("Put back %d new row(s) that had gone from the file.", len(lost))
            self._count()

    def _count(self) -> None:
        self._counted = labels = self._sheet.labels
        self._done = {name for name in labels if name in self and self._is_done(name, labels[name])}
        self.hints.update(self._texts())


def _with_unicode_name(symbol: str) -> str:
    """A full-width digit, or a Cyrillic A, looks like the usual one."""
    name = unicodedata.name(symbol, "").lower()
    plain = symbol.isascii() and not symbol.isspace()
    return symbol if plain or name.startswith("cjk") else f"{symbol} ({name})".strip()


def _version(label: Label) -> str:
    boxes = repr((label.box, label.others)).encode(errors="replace")
    return hashlib.sha256(boxes).hexdigest()[:16] if label.box or label.others else ""


def _checked_text(typed: str) -> str:
    if not (text := clean_text(re.sub(r"\t", " ", typed), "keep", False)):
        raise GlyphlineError("Type the text, skip the image, or mark it as unreadable.")
    if len(text) > MAX_LENGTH:
        raise GlyphlineError(f"A label may have up to {MAX_LENGTH} characters.")
    if NOT_TEXT.search(text):
        raise GlyphlineError("The text holds a control character. Type it again.")
    return text
