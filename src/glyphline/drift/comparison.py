"""Statistical tests of new images against a model's profile.

A change counts only if it is large, and also significant for both samples' sizes. The significance
levels are strict, as some fifty things are tested on each run of a scheduled job.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from glyphline.reading.profile import EDGES, FOUND, Distribution, Measured, Profile

_CHARACTERS = "characters"

# Each test has a minimum effect size and a significance level.
_MIN_SHIFT, _SHIFT_SIGMAS = 0.25, 3.5
_MIN_OUTLIER_SHARE, _OUTLIER_P_VALUE = 0.1, 1e-4
_MIN_SYMBOL_SHIFT, _SYMBOL_SIGMAS = 0.25, 4.5
_MAX_NAMED_SYMBOLS = 3
_MIN_OPPOSITE_SKEW = 0.3
_USUAL_SHARE = 0.9  # of the profile. After a shift, the images beyond that count as affected.


class Measure(NamedTuple):
    """How one of the profile's measures is compared, and put into words."""

    title: str
    tolerance: float  # two images that differ by less are alike
    lower: str  # finishes "The images are ..."
    higher: str | None  # None if that is no harm
    shown: Callable[[float], str]
    plain: bool = True  # whether its figures mean something to a reader


def _edge(side: str) -> Measure:
    lower, higher = (
        f"emptier at the {side} edge, as if cropped differently",
        f"fuller at the {side} edge, as if cut off",
    )
    return Measure(
        f"Strokes at the {side} edge", 0.25, lower, higher, lambda v: f"{2**v:.0%}", False
    )


MEASURES = {
    FOUND: Measure("Text found", 0, "", None, str),
    "across": Measure(
        "Text's place, from the left",
        0.04,
        "showing their text further left",
        "showing their text further right",
        "{:.0%}".format,
    ),
    "down": Measure(
        "Text's place, from the top",
        0.04,
        "showing their text higher up",
        "showing their text lower down",
        "{:.0%}".format,
    ),
    "size": Measure(
        "Text's size",
        0.2,
        "showing their text smaller",
        "showing their text larger",
        lambda v: f"{2**v:.1%}",
    ),
    "tilt": Measure("Text's tilt", 5, "", "showing their text more tilted", "{:.0f}°".format),
    "shape": Measure("Shape", 0.06, "narrower", "wider", lambda v: f"{2**v:.1f} to 1"),
    "brightness": Measure("Brightness", 8, "darker", "brighter", lambda v: f"{v / 255:.0%}"),
    "contrast": Measure(
        "Contrast", 0.2, "fainter", "higher in contrast", lambda v: f"{2**v / 255:.0%}"
    ),
    "polarity": Measure(
        "Polarity",
        0.15,
        "more dark on light",
        "more light on dark",
        "{:+.1f}".format,
        False,
    ),
    "colour": Measure("Colour", 5, "greyer", "more colourful", lambda v: f"{v / 255:.0%}"),
    "sharpness": Measure(
        "Sharpness", 0.06, "more blurred", "sharper or noisier", lambda v: f"{2**v:.2f}", False
    ),
    **{side: _edge(side) for side in EDGES},
    "length": Measure(
        "Length of text", 0.5, "read as shorter texts", "read as longer texts", "{:.0f}".format
    ),
    "confidence": Measure("Confidence", 0.05, "read with less confidence", None, "{:.0%}".format),
}


class Finding(BaseModel):
    measure: str
    drifted: bool
    # From -1 to 1: the share of pairs in which the new image is higher, less that in which it is
    # lower. For characters, the largest change in the share of readings that have one.
    shift: float
    before: str
    now: str
    message: str | None = None
    examples: list[str] = []
    affected: list[str] = Field([], exclude=True)  # every image that shows it, for the page


def compare(
    profile: Profile, images: Sequence[Measured], names: Sequence[str]
) -> Iterator[Finding]:
    for key, measure in MEASURES.items():
        having = [at for at, image in enumerate(images) if key in image.values]
        if having and (reference := profile.measures.get(key)):
            values, own = (
                np.array([images[at].values[key] for at in having]),
                [names[at] for at in having],
            )
            if key == FOUND:
                yield _compare_found(reference, values, own)
            elif key == "polarity":
                skews = _compare_measure(key, measure, reference, values, own)
                signs = _compare_measure(key, measure, *_as_signs(reference, values), own)
                yield signs.model_copy(update=skews.model_dump(include={"shift", "before", "now"}))
            else:
                yield _compare_measure(key, measure, reference, values, own)
    if found := [at for at, image in enumerate(images) if image.values.get(FOUND, 1)]:
        yield _compare_symbols(profile, [images[at] for at in found], [names[at] for at in found])


def _as_signs(
    reference: Distribution, skews: NDArray[np.float64]
) -> tuple[Distribution, NDArray[np.float64]]:
    """Blur and glare take a skew towards 0, so only a plainly opposite one is another polarity."""
    usual = float(np.median(reference.quantiles))
    sign, plain = math.copysign(1, usual), max(_MIN_OPPOSITE_SKEW, abs(usual) / 2)
    before, now = (
        np.where(sign * np.array(v) < -plain, -sign, sign) for v in (reference.quantiles, skews)
    )
    return Distribution(images=reference.images, quantiles=sorted(before)), now


def _compare_found(
    reference: Distribution, found: NDArray[np.float64], names: Sequence[str]
) -> Finding:
    ours, theirs = len(found), reference.images
    before, now = float(np.mean(reference.quantiles)), float(found.mean())
    spread = _standard_error(now * ours + before * theirs, ours, theirs)
    drifted = before - now >= max(_MIN_OUTLIER_SHARE, _SHIFT_SIGMAS * spread)
    missed = [name for name, value in zip(names, found, strict=True) if not value]
    message = f"The text is found less often: in {now:.0%} of the photographs against {before:.0%}."
    return Finding(
        measure=FOUND,
        drifted=drifted,
        shift=round(now - before, 3),
        before=f"{before:.0%}",
        now=f"{now:.0%}",
        message=message if drifted else None,
        examples=_examples(missed, len(missed)) if drifted else [],
        affected=missed if drifted else [],
    )


def _compare_measure(
    key: str,
    measure: Measure,
    reference: Distribution,
    values: NDArray[np.float64],
    names: Sequence[str],
) -> Finding:
    before, ours, theirs = np.sort(reference.quantiles), len(values), reference.images
    shift = float(_relative_rank(values, before, measure.tolerance).mean())
    # Mann and Whitney's test, with near values as ties: if nothing has changed, both samples
    # tell how much an image's rank varies.
    pooled = np.sort(np.concatenate([before, values]))
    spread = _relative_rank(pooled, pooled, measure.tolerance).std() * math.sqrt(
        1 / ours + 1 / theirs
    )
    usual, now = (measure.shown(float(np.median(sample))) for sample in (before, values))
    finding = Finding(measure=key, drifted=False, shift=round(shift, 3), before=usual, now=now)
    for sign, words, end in (-1, measure.lower, before[0]), (1, measure.higher, before[-1]):
        outliers = int((sign * (values - end) > measure.tolerance).sum())
        if not words:
            continue
        if sign * shift >= max(_MIN_SHIFT, _SHIFT_SIGMAS * spread):
            figures = f": {now} against {usual}" if measure.plain and now != usual else ""
            message = f"The images are {words}{figures}."
            usual_end = np.quantile(sign * before, _USUAL_SHARE, method="lower")
            beyond = (sign * values > usual_end) | (sign * values == max(sign * values))
            count = int(beyond.sum())
        elif (
            outliers >= _MIN_OUTLIER_SHARE * ours
            and _outlier_p_value(outliers, ours, theirs) < _OUTLIER_P_VALUE
        ):
            comparative = words.partition(",")[0]
            message = f"{outliers / ours:.0%} of the images are {comparative} than any before."
            count = outliers
        else:
            continue
        ranked = [names[at] for at in np.argsort(-sign * values, kind="stable")]
        shown = {"examples": _examples(ranked, outliers), "affected": ranked[:count]}
        return finding.model_copy(update={"drifted": True, "message": message} | shown)
    return finding


def _relative_rank(
    values: NDArray[np.float64], among: NDArray[np.float64], tolerance: float
) -> NDArray[np.float64]:
    """For each value, the share of `among` that lies below it, less the share above."""
    below = np.searchsorted(among, values - tolerance, "left")
    above = len(among) - np.searchsorted(among, values + tolerance, "right")
    return np.asarray((below - above) / len(among))


def _standard_error(count: float, ours: int, theirs: int) -> float:
    """Of the difference between two samples' shares, if `count` of both together have a trait."""
    pooled = count / (ours + theirs)
    return math.sqrt(max(0, pooled * (1 - pooled)) * (1 / ours + 1 / theirs))


def _outlier_p_value(count: int, ours: int, theirs: int) -> float:
    """The chance that the `count` most extreme values of both samples together are all ours."""
    return math.prod((ours - taken) / (ours + theirs - taken) for taken in range(count))


def _compare_symbols(profile: Profile, images: Sequence[Measured], names: Sequence[str]) -> Finding:
    counts = Counter(symbol for image in images for symbol in image.symbols)
    ours, theirs = len(images), profile.images
    shares = {
        symbol: (profile.symbols.get(symbol, 0) / theirs, counts[symbol] / ours)
        for symbol in sorted({*counts, *profile.symbols})
    }

    def change(symbol: str) -> float:
        return shares[symbol][1] - shares[symbol][0]

    def has_drifted(symbol: str) -> bool:
        spread = _standard_error(counts[symbol] + profile.symbols.get(symbol, 0), ours, theirs)
        return abs(change(symbol)) >= max(_MIN_SYMBOL_SHIFT, _SYMBOL_SIGMAS * spread)

    if not (ranked := sorted(shares, key=lambda s: (not has_drifted(s), -abs(change(s))))):
        return Finding(measure=_CHARACTERS, drifted=False, shift=0, before="none", now="none")
    first, drifted = ranked[0], list(filter(has_drifted, ranked[:_MAX_NAMED_SYMBOLS]))
    before, now = (f"{first!r} in {share:.0%}" for share in shares[first])
    said = (f"{s!r} is in {shares[s][1]:.0%} of them against {shares[s][0]:.0%}" for s in drifted)
    pairs = zip(names, images, strict=True)
    affected = [name for name, image in pairs if (first in image.symbols) == (change(first) > 0)]
    return Finding(
        measure=_CHARACTERS,
        drifted=bool(drifted),
        shift=round(change(first), 3),
        before=before,
        now=now,
        message=f"The readings have other characters: {', '.join(said)}." if drifted else None,
        examples=_examples(affected, len(affected)) if drifted else [],
        affected=affected if drifted else [],
    )


def _examples(names: list[str], affected: int, count: int = 5) -> list[str]:
    """Spread over the first `affected` names, as the most extreme alone would be untypical."""
    first = names[: max(affected, len(names) // 5, count)]
    return first[:: max(1, len(first) // count)][:count]
