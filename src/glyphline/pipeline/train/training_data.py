"""What a reader trains on: upright records, mixed with pseudo-labelled and synthetic ones.

Synthetic replay adds rendered lines like the user's own. On a hundred images alone, a pretrained
model would forget every shape and every character that they lack.
"""

import heapq
import random
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import Self

from PIL import Image

from glyphline.core.progress import tracked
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
    validation_batches,
)
from glyphline.pipeline.train.plan import ReaderPlan
from glyphline.pipeline.train.record_set import SAMPLED, DatasetStats, RecordSet
from glyphline.pipeline.train.zero_shot import ZeroShot
from glyphline.records.manifest import Manifest
from glyphline.render.renderer import Renderer

NO_KEY = ""  # of a record that is not one of the user's labelled ones

_REAL_PER_SYNTHETIC = 2
_OWN_SHARE = 0.15  # of the user's labels beside pseudo-labels
_SWAPPED = 0.6  # of a label's letters and digits, for others of their kind
_NEGATIVES = 400  # lines
_MIN_STRETCH, _MAX_STRETCH = 0.75, 1.5
_SOME_PADDED = 0.1


@dataclass(frozen=True)
class TrainingData:
    """Only `train` and `val` have keys, and only `val` ever validates."""

    train: RecordSet
    val: RecordSet
    labelled: RecordSet  # the user's own that it is trained on: with `val`, if it refits
    pseudo_labelled: RecordSet
    synthetic: Sequence[Record]
    widths: Collection[int]  # of the images that it is trained on
    seed: int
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
            synthetic += _rendered_like(like, alphabet, zero_shot.other_case, sorted(widths), plan)
        if plan.recipe.turned_negatives:
            synthetic += _turned_negatives(train, synthetic, plan.seed)
        labelled = train + val if plan.last_fit else train
        return cls(
            train, val, labelled, pseudo, synthetic, widths, plan.seed, zero_shot.upside_down
        )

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

    def with_located_copies(self, records: RecordSet) -> RecordSet:
        if not self.located.count:
            return records
        keys = {record.key for record in records}
        return records + RecordSet.of(record for record in self.located if record.key in keys)

    @cached_property
    def training(self) -> RecordSet:
        return self._mixed(self.with_located_copies(self.train))

    @cached_property
    def all_labels(self) -> RecordSet:
        return self._mixed(self.with_located_copies(self.train + self.val))

    @cached_property
    def lacks_padding(self) -> bool:
        """As photographs do. Padding round a new image then comes from elsewhere, and can go."""
        padded = [unpadded(record.pixels) != WHOLE for record in islice(self.train, SAMPLED)]
        return sum(padded) <= _SOME_PADDED * len(padded)

    def batches(self, manifest: Manifest, plan: ReaderPlan, hardware: Hardware) -> Batches:
        def batches_of(records: RecordSet, steps_done: int) -> tf.data.Dataset:
            return training_batches(
                records.shards,
                manifest,
                self.widths,
                plan.batch_size,
                plan.seed,
                plan.augment,
                WorkerShare.of(hardware, steps_done),
                count=records.count,
                camera=plan.recipe.camera,
            )

        return Batches(
            training=partial(batches_of, self.training),
            validation=validation_batches(self.val.shards, manifest, self.widths),
            all_labels=partial(batches_of, self.all_labels) if plan.last_fit else None,
            samples=self.train.count,
        )

    def _mixed(self, own: RecordSet) -> RecordSet:
        """Evenly. The user's labels are repeated, or the others would drown them."""
        pseudo, synthetic = self.pseudo_labelled, self.synthetic
        if not pseudo.count and not synthetic:
            return own
        repeats = max(1, round(_REAL_PER_SYNTHETIC * len(synthetic) / (own.count + pseudo.count)))
        if not pseudo.count:  # then they are few enough to shuffle in memory
            random.Random(self.seed).shuffle(records := [*list(own) * repeats, *synthetic])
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


def _rendered_like(
    records: Sequence[Record],
    alphabet: str,
    other_case: float,
    widths: Collection[int],
    plan: ReaderPlan,
) -> Iterator[Record]:
    """Up to `plan.synthetic`, each of one of `widths`. The share `other_case` is drawn in that."""
    rng, renderer = random.Random(plan.seed), Renderer()
    seen = Counter(symbol for record in records for symbol in record.text)
    drawable = [symbol for symbol in alphabet if symbol in renderer.fonts.symbols]
    kinds = [list(filter(is_kind, drawable)) for is_kind in (str.isdigit, str.isupper, str.islower)]
    # Rare symbols get more than their share, as they have the most to gain.
    others = {s: (kind, [(seen[o] + 1) ** 0.5 for o in kind]) for kind in kinds for s in kind}

    def varied(symbol: str) -> str:
        if symbol in others and rng.random() < _SWAPPED:
            return rng.choices(*others[symbol])[0]
        return symbol if symbol in renderer.fonts.symbols else ""

    for _ in tracked(range(plan.synthetic), "rendering", plan.synthetic):
        like = rng.choice(records)
        if not (text := " ".join("".join(map(varied, like.text)).split())):
            continue
        shown = text
        if rng.random() < other_case:
            cased = rng.choice([text.swapcase(), text.title()])
            shown = "".join(
                theirs if theirs not in alphabet and theirs in renderer.fonts.symbols else ours
                for ours, theirs in zip(
                    text, cased if len(cased) == len(text) else text, strict=True
                )
            )
        height, own_width, channels = like.pixels.shape
        image = renderer.draw(shown, rng, height, channels)
        wanted = min(max(own_width, _MIN_STRETCH * image.width), _MAX_STRETCH * image.width)
        if roomy := [width for width in widths if width >= 2 * len(text) * plan.frame_width]:
            size = min(roomy, key=lambda width: abs(width - wanted)), height
            yield Record(NO_KEY, text, to_pixels(image.resize(size, Image.Resampling.BILINEAR)))


def _turned_negatives(
    upright: Iterable[Record], rendered: Sequence[Record], seed: int
) -> list[Record]:
    """Turned images with random labels, from which a model learns to be unsure of turned text.

    It would otherwise read a turned 3033 as EE0E, and be as sure of that as of the truth.
    """
    rng, real = random.Random(seed), list(islice(upright, _NEGATIVES))
    symbols = sorted({symbol for record in real for symbol in record.text})
    chosen = rng.choices(real, k=_NEGATIVES // 2) + rng.choices(rendered or real, k=_NEGATIVES // 2)
    return [
        Record(
            NO_KEY,
            "".join(rng.sample(symbols, min(len(symbols), len(r.text)))),
            r.pixels[::-1, ::-1],
        )
        for r in chosen
    ]
