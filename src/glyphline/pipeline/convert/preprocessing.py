"""Noticing right-to-left text, two rows, turned crops and the depth of a camera's images."""

import math
import re
import statistics
from collections.abc import Sequence
from itertools import pairwise

from glyphline.core.labels import is_right_to_left
from glyphline.images.preprocessing import Preprocessing
from glyphline.pipeline.convert.settings import ConvertSettings
from glyphline.pipeline.convert.zero_shot import (
    MIN_MATCH_SIMILARITY,
    Transform,
    ZeroShotSamples,
    mean_similarity,
)

_MIN_LENGTH = 3  # characters, which no upright image that is taller than wide holds in one line
_MIN_COUNT, _MIN_SHARE = 2, 0.03  # of images, for a finding to count
_MAX_PITCH = 0.36  # a character's width in heights, if two rows are taken for one
_MAX_COMPARED = 12  # images
_FINAL_LETTERS = "[\u05da\u05dd\u05df\u05e3\u05e5\u0629\ufe94]"  # which only end a word


def choose_preprocessing(
    probed: ZeroShotSamples, settings: ConvertSettings, earlier: Preprocessing
) -> tuple[Preprocessing, list[str]]:
    """With what to tell the user. What an `earlier` model does stays, unless it is set."""
    notes = []

    def chosen(name: str, before: bool, finding: str | None) -> bool:
        if (given := getattr(settings, name)) is not None:
            return bool(given)
        if finding and not before:
            notes.append(f"{finding}. If that is wrong, set convert.{name}=false.")
        return before or finding is not None

    stacked = _in_two_rows(probed)
    in_rows = {sample.key for sample, _ in stacked}
    rows = _finding_if_common(
        stacked, probed, "hold two rows of text, which are laid side by side", 0.1
    )
    tall = [(s, image) for s, image in probed if image.is_tall and len(s.text) >= _MIN_LENGTH]
    tall = [] if _reads_better("none", "rotated", tall) else tall
    tall = [(sample, image) for sample, image in tall if sample.key not in in_rows]
    turned = _finding_if_common(
        tall, probed, "hold vertical text, so tall images are rotated by 90 degrees", 0
    )
    below = None
    if chosen("two_rows", bool(earlier.two_rows_below), rows):
        below = earlier.two_rows_below or _dividing_aspect(stacked or probed, probed)
    depths = [image.bit_depth for _, image in probed if image.bit_depth]
    preprocessing = Preprocessing(
        chosen("right_to_left", earlier.right_to_left, _direction([s.text for s, _ in probed])),
        chosen("turn_tall", earlier.turns_tall, turned),
        below,
        settings.bit_depth or earlier.bit_depth or max(depths, default=None),
    )
    return preprocessing, notes


def _finding_if_common(
    found: ZeroShotSamples, probed: ZeroShotSamples, finding: str, share: float
) -> str | None:
    if len(found) < max(_MIN_COUNT, max(share, _MIN_SHARE) * len(probed)):
        return None
    return f"{len(found)} of {len(probed)} images, such as {found[0][0].key}, {finding}"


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


def _in_two_rows(probed: ZeroShotSamples) -> ZeroShotSamples:
    """The base decides if it can read them. Otherwise it is by the gap, and by a crowded label."""
    gapped = [
        (s, image) for s, image in probed if len(s.text) >= _MIN_LENGTH and image.has_two_rows
    ]
    crowded = [(s, image) for s, image in gapped if image.aspect / len(s.text) < _MAX_PITCH]
    one_row: tuple[Transform, ...] = "none", "rotated"
    if any(_reads_better(transform, "two rows", crowded) for transform in one_row):
        return []
    if _reads_better("two rows", "none", crowded):
        return crowded
    alike = [
        image
        for s, image in probed
        if len(s.text) >= _MIN_LENGTH and image.aspect / len(s.text) < _MAX_PITCH
    ]
    crowded = [(sample, image) for sample, image in crowded if not image.is_tall]
    return crowded if len(crowded) > 0.7 * len(alike) else []


def _reads_better(transform: Transform, than: Transform, probed: ZeroShotSamples) -> bool:
    ours, theirs = (mean_similarity(probed[:_MAX_COMPARED], each) for each in (transform, than))
    return ours > max(MIN_MATCH_SIMILARITY - 0.2, theirs + 0.15)


def _dividing_aspect(stacked: ZeroShotSamples, probed: ZeroShotSamples) -> float:
    """Halfway to the images of one row, if there are such."""
    aspects = sorted(image.aspect for _, image in stacked)
    widest = aspects[int(0.9 * len(aspects))] if aspects else 2.0
    wider = [
        image.aspect
        for _, image in probed
        if image.aspect > 1.15 * widest and not image.has_two_rows
    ]
    if len(wider) < max(_MIN_COUNT, 0.1 * len(probed)):
        return round(1.5 * widest, 2)
    return round(math.sqrt(widest * statistics.quantiles(wider, n=10, method="inclusive")[0]), 2)
