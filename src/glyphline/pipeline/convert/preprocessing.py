"""Noticing right-to-left text, two rows, turned crops and the depth of a camera's images."""

import math
import re
import statistics
from collections.abc import Sequence
from itertools import pairwise

from glyphline.core.labels import is_right_to_left
from glyphline.images.preprocessing import Preprocessing
from glyphline.pipeline.convert.settings import ConvertSettings
from glyphline.pipeline.convert.zero_shot import ALIKE, Glanced, Way, mean_similarity

_LONG = 3  # characters, which no upright image that is taller than wide holds in one line
_LEAST, _MIN_SHARE = 2, 0.03
_NARROW = 0.36  # a character's width in heights, if two rows are taken for one
_READ = 12  # images
_FINAL_LETTERS = "[\u05da\u05dd\u05df\u05e3\u05e5\u0629\ufe94]"  # which only end a word


def choose_preprocessing(
    glanced: Glanced, settings: ConvertSettings, earlier: Preprocessing
) -> tuple[Preprocessing, list[str]]:
    """With what to tell the user. What an `earlier` model does stays, unless it is set."""
    notes = []

    def chosen(name: str, before: bool, finding: str | None) -> bool:
        if (given := getattr(settings, name)) is not None:
            return bool(given)
        if finding and not before:
            notes.append(f"{finding}. If that is wrong, set convert.{name}=false.")
        return before or finding is not None

    stacked = _in_two_rows(glanced)
    in_rows = {sample.key for sample, _ in stacked}
    rows = _some(stacked, glanced, "hold two rows of text, which are laid side by side", 0.1)
    tall = [(s, g) for s, g in glanced if g.is_tall and len(s.text) >= _LONG]
    tall = [] if _reads_better("as it is", "turned", tall) else tall
    tall = [(sample, glance) for sample, glance in tall if sample.key not in in_rows]
    turned = _some(tall, glanced, "stand on end. Tall images are turned by 90 degrees", 0)
    below = None
    if chosen("two_rows", bool(earlier.two_rows_below), rows):
        below = earlier.two_rows_below or _dividing_aspect(stacked or glanced, glanced)
    depths = [glance.bit_depth for _, glance in glanced if glance.bit_depth]
    preprocessing = Preprocessing(
        chosen("right_to_left", earlier.right_to_left, _direction([s.text for s, _ in glanced])),
        chosen("turn_tall", earlier.turns_tall, turned),
        below,
        settings.bit_depth or earlier.bit_depth or max(depths, default=None),
    )
    return preprocessing, notes


def _some(found: Glanced, glanced: Glanced, finding: str, share: float) -> str | None:
    if len(found) < max(_LEAST, max(share, _MIN_SHARE) * len(glanced)):
        return None
    return f"{len(found)} of {len(glanced)} images, such as {found[0][0].key}, {finding}"


def _direction(labels: Sequence[str]) -> str | None:
    """Not for a plate with one Arabic letter, nor for labels that are stored as they are shown."""
    words = sum(any(all(map(is_right_to_left, two)) for two in pairwise(t)) for t in labels)
    text = " ".join(labels)
    starting, ending = (
        len(re.findall(form.format(_FINAL_LETTERS), text)) for form in (r"\b{}", r"{}\b")
    )
    if words <= len(labels) / 3 or starting > 3 * ending + 3:
        return None
    return "The labels are in a right-to-left script, and are taken to be in reading order"


def _in_two_rows(glanced: Glanced) -> Glanced:
    """The base decides if it can read them. Otherwise it is by the gap, and by a crowded label."""
    gapped = [(s, g) for s, g in glanced if len(s.text) >= _LONG and g.has_two_rows]
    crowded = [(s, g) for s, g in gapped if g.aspect / len(s.text) < _NARROW]
    if _reads_better("as it is", "two rows", crowded) or _reads_better(
        "turned", "two rows", crowded
    ):
        return []
    if _reads_better("two rows", "as it is", crowded):
        return crowded
    alike = [g for s, g in glanced if len(s.text) >= _LONG and g.aspect / len(s.text) < _NARROW]
    crowded = [(sample, glance) for sample, glance in crowded if not glance.is_tall]
    return crowded if len(crowded) > 0.7 * len(alike) else []


def _reads_better(way: Way, than: Way, glanced: Glanced) -> bool:
    ours, theirs = (mean_similarity(glanced[:_READ], each) for each in (way, than))
    return ours > max(ALIKE - 0.2, theirs + 0.15)


def _dividing_aspect(stacked: Glanced, glanced: Glanced) -> float:
    """Halfway to the images of one row, if there are such."""
    aspects = sorted(glance.aspect for _, glance in stacked)
    widest = aspects[int(0.9 * len(aspects))] if aspects else 2.0
    wider = [g.aspect for _, g in glanced if g.aspect > 1.15 * widest and not g.has_two_rows]
    if len(wider) < max(_LEAST, 0.1 * len(glanced)):
        return round(1.5 * widest, 2)
    return round(math.sqrt(widest * statistics.quantiles(wider, n=10, method="inclusive")[0]), 2)
