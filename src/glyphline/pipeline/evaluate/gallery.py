"""The samples that the page shows, each with its image and its differences marked."""

from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from glyphline.core.images import Pixels, to_image
from glyphline.core.pages import png_url
from glyphline.core.samples import Split
from glyphline.pipeline.evaluate.confusions import Piece, aligned
from glyphline.pipeline.evaluate.suspects import Suspect, by_glyph
from glyphline.reading.reader import Reader
from glyphline.records.shards import read_records
from glyphline.report import WORTH_A_LOOK

_MOST_CARDS = 24
_WIDE = 7  # heights


class Card(NamedTuple):
    sample: Suspect
    image: str  # a data URL
    wide: bool
    pieces: list[Piece]
    confidence: float  # of the reading in `pieces`
    runner_up: bool  # the model reads the label itself, so `pieces` have its next best reading
    alike: int = 1  # captchas that its glyph spoils


def galleries(
    suspects: Sequence[Suspect], shards: Mapping[Split, Sequence[Path]], model: Path
) -> tuple[list[Card], list[Card]]:
    """The worst test errors, and the most suspect labels."""
    groups = [
        dict(islice(by_glyph(rows).items(), _MOST_CARDS))
        for rows in (
            (row for row in suspects if row.split == "test" and row.reading != row.text),
            (row for row in suspects if row.score >= WORTH_A_LOOK),
        )
    ]
    wanted = {(row.split, row.key): row for group in groups for row in group}
    reader, cards = Reader(model, top=2), {}
    for split in {split for split, _ in wanted}:
        for record in read_records(shards[split]):
            if sample := wanted.get((split, record.key)):
                cards[sample] = _card(sample, record.pixels, reader)
    errors, doubted = ([cards[row]._replace(alike=group[row]) for row in group] for group in groups)
    return errors, doubted


def _card(sample: Suspect, pixels: Pixels, reader: Reader) -> Card:
    chances = dict(reader.read(pixels).alternatives)
    other = sample.reading
    if agrees := other == sample.text:
        other = next((text for text in chances if text != sample.text), other)
    return Card(
        sample,
        png_url(to_image(pixels)),
        pixels.shape[1] > _WIDE * pixels.shape[0],
        list(aligned(sample.text, other)),
        chances.get(other, 0.0),
        runner_up=agrees,
    )
