"""Labels that a script has padded, or that a spreadsheet has changed."""

import logging
import re
from collections import Counter

from glyphline.core.labels import picked
from glyphline.pipeline.convert.glances import ENOUGH, Glanced, folded
from glyphline.pipeline.convert.other_readings import pattern_setting

log = logging.getLogger(__name__)

_FILLERS = "_#*$@~^"
_PARTLY = 0.3  # the similarity of a short label to its reading with the zeros
_EXPONENT = re.compile(r"\d[.,]\d+E[+-]\d+")
_AS_TEXT = "Restore the label file, and open its label column as text."


def find_filler(glanced: Glanced) -> str | None:
    """A convert.label_pattern that cuts off what brings the labels to one length, if none shows."""
    labels = [sample.text for sample, _ in glanced]
    if len(labels) < ENOUGH or len(set(map(len, labels))) > 1 or len(labels[0]) < 3:
        return None
    for end, form in (-1, "^(.+?){}*$"), (0, "^{}*(.+)"):
        symbol, count = Counter(label[end] for label in labels).most_common(1)[0]
        symbol = next((label[end] for label in labels if label[end] in _FILLERS), symbol)
        pattern = form.format(re.escape(symbol))
        padded = [(s.text, picked(pattern, s.text), g) for s, g in glanced if s.text[end] == symbol]
        if len(padded) < 2 or len({len(picked(pattern, label)) for label in labels}) == 1:
            continue
        readings = [(bare, glance.best(bare)[1]) for _, bare, glance in padded]
        if _mostly([read[end:][:1] == symbol for _, read in readings]):
            continue
        found = f"The labels are padded to one length with {symbol!r}, as in {padded[0][0]!r}"
        if symbol in _FILLERS:
            keeping = pattern_setting("label_pattern", "(.+)")
            log.warning("%s. It is cut off: if the images show it, set %s.", found, keeping)
            return pattern
        if count >= len(labels) / 4 and _mostly([folded(a) == folded(b) for a, b in readings]):
            cutting = pattern_setting("label_pattern", pattern)
            log.warning("%s. To cut it off, set %s.", found, cutting)
    return None


class SpreadsheetMarks:
    """Counted over all labels."""

    def __init__(self) -> None:
        self._kinds: Counter[str] = Counter()
        self._digit_lengths: Counter[int] = Counter()
        self._total = 0

    def add(self, text: str) -> None:
        self._total += 1
        if text.isdecimal():
            self._digit_lengths[len(text)] += 1
            self._kinds["leading zero"] += len(text) > 1 and text[0] == "0"
        elif "?" in text:
            self._kinds["question"] += 1
        elif text[0].isdecimal():
            self._kinds["point zero"] += text.endswith(".0") and text[:-2].isdecimal()
            self._kinds["exponent"] += _EXPONENT.fullmatch(text) is not None

    def warn(self, glanced: Glanced) -> None:
        if count := self._kinds["exponent"]:
            log.warning(
                "%d label(s) look like 1.23E+05, a spreadsheet's rounding. %s", count, _AS_TEXT
            )
        if self._kinds["point zero"] == self._total:
            log.warning(
                "Every label ends in .0. If the images do not, it came with saving. %s", _AS_TEXT
            )
        if lost := self._lost_zeros(glanced):
            log.warning("%s, a spreadsheet has dropped the leading zeros. %s", lost, _AS_TEXT)
        shown = (glance.best(s.text)[1] for s, glance in glanced if "?" in s.text)
        if (count := self._kinds["question"]) and not _mostly(["?" in read for read in shown]):
            log.warning(
                "%d label(s) hold a question mark. If their images show another character there, "
                "it was lost in saving: save the original as CSV UTF-8, or name the .xlsx file.",
                count,
            )

    def _lost_zeros(self, glanced: Glanced) -> str | None:
        if self._kinds["leading zero"] or not self._digit_lengths:
            return None
        numbers = [(s, *glance.best(s.text)) for s, glance in glanced if s.text[0].isdecimal()]
        legible = [(sample, folded(read)) for sample, alike, read in numbers if alike >= _PARTLY]
        longer = [s for s, read in legible if re.fullmatch(f"0+{folded(s.text)}", read)]
        if len(longer) >= max(2, 0.05 * len(legible)):
            return f"If {longer[0].key} shows a 0 before its label {longer[0].text}, as it seems to"
        # Of digit strings of one length, about a tenth begin with 0.
        longest = max(self._digit_lengths)
        if _mostly([read == folded(s.text) for s, read in legible if len(s.text) < longest]):
            return None
        short = 1 - self._digit_lengths[longest] / self._total
        if self._digit_lengths.total() == self._total and longest > 2 and 0.03 < short < 0.25:
            return (
                f"No label starts with 0, and {short:.0%} are shorter than {longest} digits. If "
                "their images start with 0"
            )
        return None


def _mostly(truths: list[bool]) -> bool:
    return 2 * sum(truths) > len(truths)
