"""What the built-in base makes of the user's images, before it has learnt from any."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from rapidfuzz.distance import Levenshtein

from glyphline.core.quiet_tensorflow import tf
from glyphline.ctc.alphabet import BLANK, Alphabet
from glyphline.ctc.topology import Scores
from glyphline.images.decoding import to_image, to_pixels
from glyphline.images.samples import Record
from glyphline.model.base import Base
from glyphline.model.network import build_base_network
from glyphline.model.shapes import BASE_FRAME_WIDTH, BASE_HEIGHT

_BATCH = 32
_WIDTHS = 32, 48, 72, 104, 152, 224, 336, 512, 1024, 2048  # each costs oneDNN a compilation
_PLAINLY, _LEGIBLE = 4.0, 1.5  # losses: by which one way up wins, and at most for each character


class Impression(NamedTuple):
    """Of one image. Letter case counts for nothing in a loss."""

    upright_loss: float
    turned_loss: float
    characters: int  # that the base knows
    unknown: int
    letters: int  # that it reads as labelled, or in their other case
    other_case: int

    @property
    def loss(self) -> float:
        """For each character, the better way up. Infinite for a text in another script."""
        if self.unknown >= self.characters:
            return math.inf
        return min(self.upright_loss, self.turned_loss) / self.characters

    @property
    def plainly_upside_down(self) -> bool:
        wins = self.turned_loss + _PLAINLY < self.upright_loss
        return wins and self.turned_loss < _LEGIBLE * self.characters

    @property
    def likely_upside_down(self) -> bool:
        return self.turned_loss + _PLAINLY / 2 < self.upright_loss


class Probe:
    def __init__(self, base: Base) -> None:
        self._alphabet = Alphabet(base.alphabet)
        network = build_base_network(BASE_HEIGHT, 1, self._alphabet.class_count)
        network.set_weights(base.weights)
        self._log_probs = tf.function(
            lambda images: tf.nn.log_softmax(network(images)),
            input_signature=[tf.TensorSpec([None, BASE_HEIGHT, None, 1], tf.uint8)],
            autograph=False,
        )

    def impressions(self, records: Sequence[Record]) -> list[Impression]:
        found = {at: self._judged(records[at].text, *both) for at, both in self._read(records)}
        return [found[at] for at in range(len(records))]

    def _read(self, records: Sequence[Record]) -> Iterator[tuple[int, tuple[Scores, Scores]]]:
        """Each record's place, and its frames upright and turned."""
        by_width = defaultdict(list)
        for at, record in enumerate(records):
            height, width, _ = record.pixels.shape
            wanted = max(width * BASE_HEIGHT / height, 2.5 * BASE_FRAME_WIDTH * len(record.text))
            by_width[min(_WIDTHS, key=lambda near: abs(np.log(near / wanted)))].append(at)
        for width, places in by_width.items():
            for start in range(0, len(places), _BATCH):
                batch = places[start : start + _BATCH]
                greys = (to_image(records[at].pixels).convert("L") for at in batch)
                size = width, BASE_HEIGHT
                images = np.stack(
                    [to_pixels(grey.resize(size, Image.Resampling.BILINEAR)) for grey in greys]
                )
                both = np.concatenate([images, images[:, ::-1, ::-1]])
                upright, turned = np.split(self._log_probs(both).numpy(), 2)
                yield from zip(batch, zip(upright, turned, strict=True), strict=True)

    def _judged(self, label: str, upright: Scores, turned: Scores) -> Impression:
        known = "".join(symbol for symbol in label if symbol in self._alphabet.classes)
        losses = [self._loss(known.upper(), scores) for scores in (upright, turned)]
        reading = self._alphabet.decode(turned if losses[1] < losses[0] else upright)
        blocks = Levenshtein.opcodes(known.upper(), reading.upper()).as_matching_blocks()
        pairs = [(known[m.a + at], reading[m.b + at]) for m in blocks for at in range(m.size)]
        letters = [ours != theirs for ours, theirs in pairs if ours.isalpha()]
        unknown = len(label.replace(" ", "")) - len(known)
        return Impression(losses[0], losses[1], len(known), unknown, len(letters), sum(letters))

    def _loss(self, capitals: str, log_probs: Scores) -> float:
        if not capitals:
            return 0.0
        own, classes = Alphabet("".join(set(capitals))), self._alphabet.classes
        sources = [[BLANK], *(list({classes[s], classes[s.lower()]}) for s in own.symbols)]
        folded = np.stack([np.logaddexp.reduce(log_probs[:, each], 1) for each in sources], 1)
        return -own.topology.log_probability(own.encode(capitals), folded)
