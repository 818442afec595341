"""What a reader trains on: upright records, mixed with pseudo-labelled and synthetic ones."""

import heapq
import random
from collections.abc import Collection, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import islice
from typing import Self

from PIL import Image

from glyphline.core.quiet_tensorflow import tf
from glyphline.core.starts import FEW_IMAGES
from glyphline.ctc.alphabet import frames_needed
from glyphline.images.decoding import in_mode, to_pixels
from glyphline.images.preprocessing import WHOLE, unpadded
from glyphline.images.samples import Record
from glyphline.model.shapes import frame_count
from glyphline.pipeline.train.fit import Batches
from glyphline.pipeline.train.hardware import Hardware
from glyphline.pipeline.train.input_pipeline import (
    WorkerShare,
    training_batches,
)
from glyphline.pipeline.train.plan import ReaderPlan
from glyphline.pipeline.train.record_set import NO_KEY, SAMPLED, DatasetStats, RecordSet
from glyphline.pipeline.train.replay import rendered_like, turned_negatives
from glyphline.pipeline.train.zero_shot import ZeroShot
from glyphline.records.manifest import Manifest

_OWN_SHARE = 0.15  # of the user's labels beside pseudo-labels
_SOME_PADDED = 0.1


@dataclass(frozen=True)
class TrainingData:
    """Only `val` ever validates."""

    train: RecordSet
    val: RecordSet
    labelled: RecordSet  # the user's own that it is trained on: with `val`, if it refits
    pseudo_labelled: RecordSet
    # Each has the key of the record that it is modelled on, so that they are held out together.
    synthetic: Sequence[Record]
    widths: Collection[int]  # of the images that it is trained on
    plan: ReaderPlan
    upside_down: Collection[str]  # keys of the images that were turned upright
    # Labelled images, cut again as the locator would. They have their originals' keys and widths.
    located: RecordSet = RecordSet([], 0)  # noqa: RUF009  # it is frozen

    @classmethod
    def of(
        cls,
        train: RecordSet,
        val: RecordSet,
        pseudo_labelled: Iterable[Record],
        alphabet: str,
        stats: DatasetStats,
        zero_shot: ZeroShot,
        plan: ReaderPlan,
        merge_repeated: bool,
        earlier_texts: Sequence[str] = (),
    ) -> Self:
        def fits(record: Record) -> bool:
            frames: int = frame_count(record.pixels.shape[1], plan.frame_width)
            return frames_needed(record.text, merge=merge_repeated) <= frames

        train, val = (_upright(split, zero_shot.upside_down) for split in (train, val))
        pseudo = RecordSet.of(filter(fits, pseudo_labelled))
        widths = {*stats.widths, *(stats.val_widths if plan.last_fit else ())}
        widths |= {record.pixels.shape[1] for record in pseudo}
        synthetic: list[Record] = []
        if plan.synthetic:
            like = [*islice(train, FEW_IMAGES), *islice(pseudo, FEW_IMAGES)]
            other_case = zero_shot.other_case
            synthetic += rendered_like(like, earlier_texts, alphabet, other_case, widths, plan)
        if plan.recipe.turned_negatives:
            synthetic += turned_negatives(train, synthetic, plan.seed)
        labelled = train + val if plan.last_fit else train
        return cls(train, val, labelled, pseudo, synthetic, widths, plan, zero_shot.upside_down)

    def with_located(
        self, crops: Iterable[tuple[str, list[Image.Image]]], manifest: Manifest
    ) -> Self:
        own = {
            record.key: (record.text, record.pixels.shape[1]) for record in self.train + self.val
        }

        def record(key: str, crop: Image.Image) -> Record:
            (text, width), line = own[key], in_mode(crop, manifest.channels)
            line = manifest.preprocessing.as_line(line)
            pixels = to_pixels(line.resize((width, manifest.height), Image.Resampling.BILINEAR))
            return Record(key, text, pixels)

        records = RecordSet.of(record(key, crop) for key, each in crops for crop in each)
        return replace(self, located=_upright(records, self.upside_down))

    def without(self, held_out: Set[str]) -> RecordSet:
        """All that is trained on, less the labels with these keys and what is made from them."""
        own = self.labelled.without(held_out)
        if self.located.count:
            keys = {record.key for record in own}
            own += RecordSet.of(record for record in self.located if record.key in keys)
        kept = [replace(r, key=NO_KEY) for r in self.synthetic if r.key not in held_out]
        return self._mixed(own, kept)

    @cached_property
    def lacks_padding(self) -> bool:
        """As photographs do. Padding round a new image then comes from elsewhere, and can go."""
        padded = [unpadded(record.pixels) != WHOLE for record in islice(self.train, SAMPLED)]
        return sum(padded) <= _SOME_PADDED * len(padded)

    def batches(
        self, manifest: Manifest, plan: ReaderPlan, hardware: Hardware, held_out: Set[str]
    ) -> Batches:
        records = cache(partial(self.without, held_out))  # not before a fit asks

        def training(steps_done: int) -> tf.data.Dataset:
            return training_batches(
                records().shards,
                manifest,
                self.widths,
                plan.batch_size,
                plan.seed,
                plan.augment,
                WorkerShare.of(hardware, steps_done),
                count=records().count,
                camera=plan.recipe.camera,
            )

        return Batches(training)

    def _mixed(self, own: RecordSet, synthetic: Sequence[Record]) -> RecordSet:
        """Evenly. The user's labels are repeated, or the others would drown them."""
        pseudo = self.pseudo_labelled
        if not pseudo.count and not synthetic:
            return own
        real = self.plan.recipe.real_per_synthetic * len(synthetic)
        repeats = max(1, round(real / (own.count + pseudo.count)))
        if not pseudo.count and own.count < FEW_IMAGES:  # few enough to shuffle in memory
            random.Random(self.plan.seed).shuffle(records := [*list(own) * repeats, *synthetic])
            return RecordSet.of(records)
        own_repeats = repeats * max(1, round(_OWN_SHARE * pseudo.count / own.count))
        mixed = heapq.merge(
            _spread(own, own.count, own_repeats),
            _spread(pseudo, pseudo.count, repeats),
            _spread(synthetic, len(synthetic), 1),
            key=lambda placed: placed[0],
        )
        return RecordSet.of(record for _, record in mixed)


def _spread(records: Iterable[Record], count: int, times: int) -> Iterator[tuple[float, Record]]:
    """Each record so many times, after its place from 0 to 1."""
    repeated = (record for _ in range(times) for record in records)
    return ((at / (count * times), record) for at, record in enumerate(repeated))


def _upright(records: RecordSet, upside_down: Collection[str]) -> RecordSet:
    if not upside_down:
        return records
    return RecordSet.of(
        replace(record, pixels=record.pixels[::-1, ::-1]) if record.key in upside_down else record
        for record in records
    )
