"""Starting from a PP-OCR recogniser: its layers stay frozen, and a small head learns above them."""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from glyphline.core.errors import GlyphlineError
from glyphline.core.quiet_tensorflow import tf
from glyphline.core.starts import RECOGNISER_HEIGHT
from glyphline.core.threads import on_all_cores
from glyphline.ctc.alphabet import Alphabet
from glyphline.images.samples import Record
from glyphline.model.exporting import Frozen
from glyphline.model.recogniser import Recogniser
from glyphline.model.recogniser_files import find_recogniser
from glyphline.model.shapes import RECOGNISER_FRAME_WIDTH
from glyphline.model_info import Pretrained
from glyphline.pipeline.train.features import Features
from glyphline.pipeline.train.plan import Plan
from glyphline.pipeline.train.probe import Impression
from glyphline.pipeline.train.record_set import RecordSet
from glyphline.records.manifest import Manifest

_COPIES_IN_ALL, _MAX_COPIES = 700, 12
_SEEN_EACH = 10  # times at least, or a copy is not worth encoding
_NO_FIT = 1e3  # the loss of a label that is too long for its image


def load_recogniser(start_from: Path, manifest: Manifest) -> Recogniser:
    recogniser = Recogniser(find_recogniser(start_from))
    if manifest.height != RECOGNISER_HEIGHT:
        raise GlyphlineError(
            f"PP-OCR reads images {RECOGNISER_HEIGHT} high, and the records are {manifest.height}. "
            "Convert them with the same train.start_from, and with convert.height unset."
        )
    return recogniser


def pretrained(recogniser: Recogniser) -> Pretrained:
    files = recogniser.files
    return Pretrained(origin=files.origin, sha256=files.sha256, licence=files.licence)


class _Impression(Impression):
    @property
    def plainly_upside_down(self) -> bool:
        """PP-OCR half reads such text as it is, so the margin is narrow, but it is surer."""
        return self.likely_upside_down and math.exp(-self.turned_loss) > 0.5


class MaskedProbe:
    """Like `Probe`, by the recogniser's own scores for the alphabet."""

    def __init__(self, recogniser: Recogniser, alphabet: Alphabet, channels: int) -> None:
        self._alphabet, self._known = alphabet, set(recogniser.known(alphabet))
        self._frozen = Frozen(recogniser.frozen(alphabet, channels, RECOGNISER_FRAME_WIDTH))

    def impressions(self, records: Sequence[Record]) -> list[Impression]:
        return list(on_all_cores(self._judged, records))

    def _judged(self, record: Record) -> Impression:
        alphabet, known = self._alphabet, "".join(filter(self._known.__contains__, record.text))
        labels, losses = alphabet.encode(known), []
        for pixels in record.pixels, record.pixels[::-1, ::-1].copy():
            scores = self._frozen.features(pixels)[0, :, -alphabet.class_count :]
            losses.append(min(_NO_FIT, -alphabet.topology.log_probability(labels, scores)))
        upright, turned = losses
        return _Impression(upright, turned, len(known), len(record.text) - len(known), 0, 0)


class Tuning:
    """What a head learns from. Nothing is encoded until it is asked for."""

    def __init__(
        self,
        recogniser: Recogniser,
        features: Features,
        upright: tuple[RecordSet, RecordSet],
        others: RecordSet,
        plan: Plan,
        seed: int,
    ) -> None:
        """`upright` are the training and the validation records. `others` are rendered or
        model-labelled, and have no keys.
        """
        self.recogniser, self.features, self.images = recogniser, features, upright
        self._others, self._plan, self._seed = others, plan, seed

    @cached_property
    def train(self) -> RecordSet:
        return self.features.of(self.images[0], self.images[0].count)

    @cached_property
    def val(self) -> RecordSet:
        return self.features.of(self.images[1], self.images[1].count)

    @cached_property
    def validation(self) -> tf.data.Dataset:
        return self.features.validation_batches(self.val)

    @cached_property
    def training(self) -> RecordSet:
        """With distorted copies, which have their originals' keys."""
        others = self.features.of(self._others, self._others.count)
        return self.train + self._copies(self.images[0]) + others

    @cached_property
    def last_fit(self) -> RecordSet:
        return self.training + self.val + self._copies(self.images[1])

    def _copies(self, images: RecordSet) -> RecordSet:
        plan, labelled = self._plan, sum(split.count for split in self.images)
        in_all = min(_COPIES_IN_ALL, plan.steps * plan.batch_size / _SEEN_EACH)
        copies = min(_MAX_COPIES, round(in_all / labelled))
        return self.features.of_copies(images, copies, plan.augment, self._seed)
