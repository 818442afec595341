"""What the labelled photographs tell of their texts, and of a locator that is run on them."""

import logging
import math
import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import numpy as np
from PIL import Image

from glyphline.core.progress import tracked
from glyphline.core.threads import on_all_cores
from glyphline.images.boxes import Points, angle_of, as_corners, axes, overlap, sides, size_of
from glyphline.images.decoding import BadImageError
from glyphline.images.pyramid import Pyramid
from glyphline.model_info import LocatorInfo
from glyphline.pipeline.train.locator.scenes import Mined, boxed_photographs, scene_of
from glyphline.pipeline.train.locator.windows import TURNED, moved
from glyphline.reading.locator import MAX_TRIM, SCORE_MARGIN, Detection, Locator
from glyphline.records.photographs import Photograph

log = logging.getLogger(__name__)

_SMALL_TEXT, _USUAL_TEXT = 17, 34  # their sizes in a search, in pixels
_CHEAP_SEARCH = 320  # a side, up to which the usual text gets that size
_ASPECT_MARGIN, _CROP_SHARE = 1.1, 0.68
_MAX_END_MARGIN = 0.3

_MAX_PHOTOGRAPHS = 1000  # to run a locator on
_SCALES, _PROPOSALS = 3, 5  # to mine


def info_from(photographs: Iterable[Photograph]) -> LocatorInfo:
    """A user's crops are like the source's own boxes, which may have been looser than these."""
    texts = [(text, max(each.size)) for each in photographs for text in each.labelled]
    boxes = [(np.array(text.corners), side) for text, side in texts]
    fills = np.array([text.fills for text, _ in texts])
    sizes = [size_of(box) / side for box, side in boxes]
    small, usual, large = np.quantile(sizes, [0.05, 0.5, 0.95])
    search_size = max(_SMALL_TEXT / small, min(_CHEAP_SEARCH, _USUAL_TEXT / usual))
    aspects = np.array([np.divide(*sides(box)) for box, _ in boxes])
    narrow, wide = np.quantile([*aspects, *(aspects * fills[:, 1] / fills[:, 0])], [0.01, 0.99])
    margin = _ASPECT_MARGIN * (wide / narrow) ** 0.15  # the more they vary, the more new ones will
    return LocatorInfo(
        search_size=round(min(max(search_size, 64), 4096)),
        text_sizes=(round(small, 5), round(large, 5)),
        crop_aspects=(round(narrow / margin, 2), round(wide * margin, 2)),
        crop_share=round(_CROP_SHARE * np.quantile(fills.min(1), 0.2).clip(0.5, 1), 2),
        turned=any(abs(angle_of(box)) > TURNED for box, _ in boxes),
    )


def calibrated(locator: Locator, shards: Sequence[Path]) -> LocatorInfo:
    """Its info, with what follows from how it refines the labelled boxes.

    Having seen few other texts, it scores those high too, but the labelled ones higher.
    """

    def measured(photograph: Photograph) -> list[tuple[float, float]]:
        image, boxes, *_ = scene_of(photograph.image, photograph.texts)
        refined = [(locator.refined(image, Detection(box, 0)), box) for box in boxes]
        return [(max(0, each.score), _shortfall(each.corners, box)) for each, box in refined]

    each = tracked(on_all_cores(measured, _some(shards)), "measuring", None)
    scores, shortfalls = zip(*chain.from_iterable(each), strict=True)
    facts = {
        "score_offset": max(0, np.quantile(scores, 0.1) - SCORE_MARGIN),
        "end_margin": np.clip(1.1 * np.quantile(shortfalls, 0.95), 0, _MAX_END_MARGIN),
    }
    return locator.info.model_copy(update={key: round(float(facts[key]), 2) for key in facts})


def mine(locator: Locator, shards: Sequence[Path]) -> dict[str, Mined]:
    """By photograph: texts without a label, and hard negatives, which score lower than those."""

    def search(photograph: Photograph) -> tuple[str, Mined]:
        image, boxes, ignored, _ = scene_of(photograph.image, photograph.texts)
        texts, hard = [], []
        for sizes in islice(locator.search_sizes(image), _SCALES):
            for proposal in locator.proposals(image, sizes, _PROPOSALS + len(boxes)):
                refined = locator.refined(image, proposal)
                places = proposal.corners, refined.corners
                if any(overlap(place, box) for place in places for box in (*boxes, *ignored)):
                    continue
                if photograph.texts and refined.score >= locator.info.score_offset:
                    texts.append(as_corners(refined.corners))
                else:  # the more often, the more it looks like a text
                    hard += [as_corners(proposal.corners)] * (1 + 2 * (refined.score > 0))
        return photograph.key, Mined(texts=texts, hard=hard)

    mined = dict(tracked(on_all_cores(search, _some(shards)), "searching", None))
    if unlabelled := [key for key, each in mined.items() if each.texts]:
        log.info(
            "%d photograph(s), such as %s, seem to show another such text without a label. "
            "It is not taught as background.",
            *(len(unlabelled), unlabelled[0]),
        )
    return mined


def located_crops(
    locator: Locator, shards: Sequence[Path], copies: int, height: int, seed: int
) -> Iterator[tuple[str, list[Image.Image]]]:
    """Each labelled text by its key, cut as the locator places it after a rough proposal."""

    def cuts(image: Pyramid, box: Points, rng: random.Random) -> Iterator[Image.Image]:
        for _ in range(copies):
            found = locator.refined_once(image, moved(box, 0.6, rng))
            if found.score > 0 and math.cos(angle_of(found.corners) - angle_of(box)) > 0:
                corners = moved(found.corners, 0.12, rng)  # it does worse on new photographs
                margin = max(0, locator.info.end_margin - rng.uniform(0, MAX_TRIM))
                with suppress(BadImageError):  # mostly beyond the edge
                    yield found._replace(corners=corners, margin=margin).cut_from(image, height)

    def crops(photograph: Photograph) -> list[tuple[str, list[Image.Image]]]:
        image, rng = Pyramid(photograph.image), random.Random(f"{seed} {photograph.key}")
        return [(t.key, list(cuts(image, np.array(t.corners), rng))) for t in photograph.labelled]

    each = tracked(on_all_cores(crops, boxed_photographs(shards)), "cutting", None)
    return chain.from_iterable(each)


def _some(shards: Sequence[Path]) -> Iterator[Photograph]:
    return islice(boxed_photographs(shards), _MAX_PHOTOGRAPHS)


def _shortfall(found: Points, wanted: Points) -> float:
    """By how many of its heights a box ends too soon, at its worse end."""
    (centre, along, _), (width, height) = axes(found), sides(found)
    reach = np.abs((wanted - centre) @ along / width)
    return float(max(reach[[0, 3]].mean(), reach[[1, 2]].mean()) - width / 2) / height
