"""Starting from a PP-OCR recogniser: its layers stay frozen, and a small head learns above them.

The recogniser takes a hundred times as long over an image as its head does. So its features are
computed once and kept on disk, and each image is augmented a few times beforehand.
"""

import logging
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace
from functools import cache, cached_property
from itertools import chain, cycle
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from glyphline.core.errors import GlyphlineError
from glyphline.core.progress import tracked
from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.core.scores import Candidate, Pair, score
from glyphline.core.starts import RECOGNISER_HEIGHT, start_name
from glyphline.core.threads import on_all_cores
from glyphline.ctc.alphabet import Alphabet
from glyphline.images.decoding import Pixels, to_image, to_pixels
from glyphline.images.samples import Record
from glyphline.model.exporting import Frozen
from glyphline.model.network import build_head
from glyphline.model.recogniser import Recogniser
from glyphline.model.recogniser_files import find_recogniser
from glyphline.model.shapes import RECOGNISER_FRAME_WIDTH
from glyphline.model_info import Pretrained
from glyphline.pipeline.train import input_pipeline
from glyphline.pipeline.train.augment import augment
from glyphline.pipeline.train.fit import Batches
from glyphline.pipeline.train.hardware import Hardware
from glyphline.pipeline.train.input_pipeline import TensorBatch, WorkerShare, as_written
from glyphline.pipeline.train.plan import ReaderPlan, Recipe
from glyphline.pipeline.train.record_set import NO_KEY, DatasetStats, RecordSet
from glyphline.pipeline.train.starts import Feed, Images, Start
from glyphline.pipeline.train.training_data import TrainingData
from glyphline.pipeline.train.zero_shot import PretrainedReader, ZeroShot, read_with
from glyphline.records.manifest import Manifest

log = logging.getLogger(__name__)

MAX_BYTES = 2**29  # of one set's features

_PSEUDO_COUNT, _COMMON = 0.25, 6  # times that a symbol occurs in the labels
_DECAY = 10  # times the usual, which keeps a head near the masked model
_COPIES_IN_ALL, _MAX_COPIES = 700, 12
_SEEN_EACH = 10  # times at least, or a copy is not worth encoding
_MIN_STRETCH, _MAX_STRETCH = 0.85, 1.25
_DROPOUT = 0.2  # here, and not in the network, so that it follows from the seed and the step
_ONE_BUCKET = [2**31 - 1]  # the widths to batch by: frames cannot be stretched, as pixels are


class PpOcr(Start):
    kind, distributes = "recogniser", False
    frozen: Frozen

    def __init__(self, start_from: Path, manifest: Manifest, symbols: Counter[str]) -> None:
        self._recogniser = Recogniser(files := find_recogniser(start_from))
        if manifest.height != RECOGNISER_HEIGHT:
            raise GlyphlineError(
                f"PP-OCR reads images {RECOGNISER_HEIGHT} high, and the records are "
                f"{manifest.height}. Convert them with the same train.start_from, and with "
                "convert.height unset."
            )
        self.name, self.manifest = start_name(start_from), manifest
        self._alphabet = Alphabet(manifest.alphabet)
        self.known, self.sha256 = self._recogniser.known(self._alphabet), files.sha256
        self.optimiser, self._log_prior = _adamw, log_prior(self._alphabet, symbols)
        self.third_party = Pretrained(
            origin=files.origin, sha256=self.sha256, licence=files.licence
        )

    def zero_shot(self, records: RecordSet, both_ways_up: bool | None) -> ZeroShot:
        """By the recogniser's own scores for the alphabet, and only to tell which way is up."""
        if both_ways_up is False:
            return ZeroShot()
        frozen, classes = self._frozen_at(RECOGNISER_FRAME_WIDTH), self._alphabet.class_count
        reader = PretrainedReader(
            self._alphabet, self.known, lambda pixels, _: frozen.features(pixels)[0, :, -classes:]
        )
        return read_with(reader, records, both_ways_up)._replace(other_case=0.0)

    def recipe(self, stats: DatasetStats, zero_shot: ZeroShot, images: int) -> Recipe:
        return Recipe(
            pretrained=True,
            has_size=False,
            widest_frame=RECOGNISER_FRAME_WIDTH,
            learning_rate=0.004,
            mixed_precision=False,
            skips_long_labels=True,  # or one label could double every image's frames
            camera=True,
            max_synthetic=400,
            seen_per_synthetic=20,
            cheap_steps=True,
        )

    def prepare(self, data: TrainingData, plan: ReaderPlan, hardware: Hardware) -> Feed:
        self.frozen = self._frozen_at(plan.frame_width)
        features = Features(self.frozen, self.manifest, data, plan, hardware)
        return Feed(features.without, features.validation_batches())

    def network(self, plan: ReaderPlan) -> keras.Model:
        network = build_head(self.frozen.depth, self._alphabet.class_count)
        network.set_weights([*network.get_weights()[:-1], self._log_prior])
        return network

    def compared(
        self, before: Sequence[Pair], after: Sequence[Pair], images: Images
    ) -> list[Candidate]:
        """A head is kept only if, on labels that it has not seen, it beats having none."""
        untouched = on_all_cores(
            lambda r: (r.text, self._recogniser.read(r.pixels)), images.records
        )
        if not (gains := beats(after, before)):
            log.info(
                "Keeping the masked model, which is PP-OCR restricted to your alphabet: "
                "tuning does not beat it."
            )
        return [
            Candidate(name=name, score=score(pairs), images=images.name, kept=kept)
            for name, pairs, kept in (
                ("PP-OCR as it comes", list(untouched), False),
                ("PP-OCR masked to the alphabet", before, not gains),
                ("PP-OCR tuned", after, gains),
            )
        ]

    def _frozen_at(self, frame_width: int) -> Frozen:
        return Frozen(self._recogniser.frozen(self._alphabet, self.manifest.channels, frame_width))


def log_prior(alphabet: Alphabet, symbols: Counter[str]) -> NDArray[np.float32]:
    """For each class: below 0 for a symbol that the labels hardly have, such as an O among 0s."""
    counts = np.array([symbols[symbol] for symbol in alphabet.symbols])
    shares = (counts + _PSEUDO_COUNT) / min(_COMMON, counts.mean() / 2)
    return np.asarray(np.r_[0, np.log(shares).clip(max=0)], np.float32)


def _adamw(weight_decay: float) -> keras.Optimizer:
    """On a few hundred images' features, Muon overfits sooner."""
    return keras.optimizers.AdamW(weight_decay=_DECAY * weight_decay, global_clipnorm=5.0)


def beats(ours: Sequence[Pair], theirs: Sequence[Pair]) -> bool:
    """By two images or more. No wider margin is asked, as a fold learns less than the real head."""
    right, to_beat = (sum(label == read for label, read in pairs) for pairs in (ours, theirs))
    return right > to_beat + 1 or not to_beat


class Features:
    """The frozen layers' output for each record, computed when it is first asked for.

    In these records, `pixels` are the bytes of float16 features: [1, frames, 2 * depth].
    """

    def __init__(
        self,
        frozen: Frozen,
        manifest: Manifest,
        data: TrainingData,
        plan: ReaderPlan,
        hardware: Hardware,
    ) -> None:
        self.data, self._frozen, self._plan, self._hardware = data, frozen, plan, hardware
        self._class_count = Alphabet(manifest.alphabet).class_count
        self._manifest = manifest.model_copy(update={"height": 1, "channels": 2 * frozen.depth})
        self._augment = tf.function(augment, reduce_retracing=True, autograph=False)

    @cached_property
    def val(self) -> RecordSet:
        return self._encoded(self.data.val, self.data.val.count)

    @cached_property
    def labelled(self) -> RecordSet:
        """With augmented copies, which have their originals' keys."""
        data = self.data
        own = self._encoded(data.train, data.train.count) + self._copies(data.train)
        return own + self.val + self._copies(data.val) if self._plan.last_fit else own

    @cached_property
    def others(self) -> RecordSet:
        synthetic, pseudo = self.data.synthetic, self.data.pseudo_labelled
        return self._encoded(chain(synthetic, pseudo), len(synthetic) + pseudo.count)

    def without(self, held_out: Set[str]) -> Batches:
        @cache  # not before a fit asks
        def records() -> RecordSet:
            others = (replace(r, key=NO_KEY) for r in self.others if r.key not in held_out)
            return self.labelled.without(held_out) + RecordSet.of(others)

        return Batches(lambda steps_done: self.training_batches(records(), steps_done))

    def training_batches(self, cached: RecordSet, steps_done: int) -> tf.data.Dataset:
        seed, depth = self._plan.seed, self._frozen.depth
        share = WorkerShare.of(self._hardware, steps_done)
        data = cached.shards, self._manifest, _ONE_BUCKET, self._plan.batch_size
        batches = input_pipeline.training_batches(*data, seed, 0, share, count=cached.count)
        own_scores = tf.range(depth) >= depth - self._class_count

        def with_dropout(step: tf.Tensor, batch: TensorBatch) -> TensorBatch:
            batch, seeds = self._decoded(batch), tf.stack([tf.constant(seed, tf.int64), step])
            dropped = tf.nn.experimental.stateless_dropout(batch.images, _DROPOUT, seeds)
            return batch._replace(images=tf.where(own_scores, batch.images, dropped))

        return batches.enumerate(share.batches_done).map(as_written(with_dropout)).prefetch(1)

    def validation_batches(self) -> tf.data.Dataset:
        batches = input_pipeline.validation_batches(self.val.shards, self._manifest, _ONE_BUCKET)
        return batches.map(as_written(self._decoded))

    def _copies(self, records: RecordSet) -> RecordSet:
        """Every other one also varies as a photograph does."""
        plan, rng = self._plan, random.Random(self._plan.seed)
        in_all = min(_COPIES_IN_ALL, plan.steps * plan.batch_size / _SEEN_EACH)
        copies = min(_MAX_COPIES, round(in_all / (self.data.train.count + self.data.val.count)))

        def distorted(pixels: Pixels, camera: bool) -> Pixels:
            height, width, _ = pixels.shape
            size = max(1, round(width * rng.uniform(_MIN_STRETCH, _MAX_STRETCH))), height
            image = tf.constant(to_pixels(to_image(pixels).resize(size, Image.Resampling.BILINEAR)))
            seeds = tf.constant([plan.seed, rng.getrandbits(31)])
            return np.asarray(self._augment(image[None], seeds, plan.augment, camera)[0])

        located = defaultdict(list)  # where there is a locator, the copies come from its cuts
        for record in self.data.located if copies else ():
            located[record.key].append(record.pixels)
        # Here, and not as the threads ask for them, since TensorFlow traces in one thread only.
        images = RecordSet.of(
            replace(record, pixels=distorted(pixels, copy % 2 == 0))
            for record in records
            for copy, pixels in zip(
                range(copies if plan.augment else 0), cycle([*located[record.key], record.pixels])
            )
        )
        return self._encoded(images, images.count)

    def _encoded(self, records: Iterable[Record], count: int) -> RecordSet:
        def encoded(record: Record) -> Record:
            features = self._frozen.features(record.pixels)
            return replace(record, pixels=features.astype(np.float16).view(np.uint8))

        cached = tracked(on_all_cores(encoded, self._bounded(records)), "encoding", count)
        return RecordSet.of(cached)

    def _decoded(self, batch: TensorBatch) -> TensorBatch:
        count, _, frames, _ = tf.unstack(tf.shape(batch.images))
        halves = tf.reshape(batch.images, [count, 1, frames, self._frozen.depth, 2])
        own = tf.sequence_mask(batch.widths, frames, tf.float32)[:, None, :, None]
        features = tf.cast(tf.bitcast(halves, tf.float16), tf.float32) * own
        return batch._replace(images=features, widths=batch.widths * self._plan.frame_width)

    def _bounded(self, records: Iterable[Record]) -> Iterator[Record]:
        room, stream = MAX_BYTES, iter(records)
        for done, record in enumerate(stream, start=1):
            yield record
            room -= record.pixels.shape[1] // self._plan.frame_width * 2 * self._frozen.depth
            if room < 0 and next(stream, None):
                log.warning("The cache of features is full, so only %d images are used.", done)
                return
