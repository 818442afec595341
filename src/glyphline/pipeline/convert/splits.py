"""Which split a sample belongs to."""

import logging
import posixpath
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from glyphline.core.errors import GlyphlineError
from glyphline.core.labels import MODEL_MADE
from glyphline.images.samples import SPLITS, SkipReason, Split, position, split_at
from glyphline.model_info import key_mark
from glyphline.pipeline.convert.decoding import DecodedImage
from glyphline.pipeline.convert.near_copies import (
    DecodedSamples,
    find_originals,
    photographs_of_one_scene,
)
from glyphline.pipeline.convert.selection import Selection
from glyphline.pipeline.convert.settings import ConvertSettings
from glyphline.pipeline.convert.skipped import CONFIRMED_IN_BULK, COPY
from glyphline.records.provenance import Origin, Provenance
from glyphline.sources.source import Sample, Source

log = logging.getLogger(__name__)

_MIN_IMAGES, _MAX_SMALL_SET = 10, 200  # between these, chance may leave a split empty


def placed(
    samples: DecodedSamples, selection: Selection, settings: ConvertSettings
) -> Iterator[tuple[Sample, DecodedImage, Provenance, SkipReason | None]]:
    """Each with its split and provenance, and with why it must be left out, if it must."""
    groups, shares = selection.groups, (settings.val_fraction, settings.test_fraction)
    originals = {} if selection.marked["test"] == len(samples) else find_originals(samples)
    sizes = Counter[bytes]()  # of each set of copies
    if selection.has_bulk:
        sizes.update(originals.get(image.digest, image.digest) for _, image in samples)
    scenes = photographs_of_one_scene(samples, originals) if groups and not settings.group else {}
    scenes = {name: first for name, first in scenes.items() if not groups.get(name)}

    splitter = _Splitter(selection.kept_splits, groups, *shares)
    free = [name for name, split in groups.items() if not split]
    if groups and selection.has_bulk:  # a group of such labels alone cannot fill a held-out split
        typed = {sample.group for sample, _ in samples if sample.label_source not in MODEL_MADE}
        free = [name for name in free if name in typed]
    positions = [position(scenes.get(name, name)) for name in free]
    if len(samples) >= _MIN_IMAGES and len(samples) - len(originals) <= _MAX_SMALL_SET:
        for sample, image in samples:
            if not (sample.split or sample.group or sample.label_source in MODEL_MADE):
                positions.append(position("", originals.get(image.digest, image.digest)))
    splitter.leave_none_empty(positions)
    for sample, image in samples:
        in_scene = sample._replace(group=scenes[sample.group]) if sample.group in scenes else sample
        original = originals.get(image.digest, image.digest)
        split, twin = splitter.place(in_scene, image.digest, original)
        reason = None if twin is None else SkipReason(COPY, twin)
        if sample.label_source in MODEL_MADE and split != "train":
            # A model's reading must not score a model. It can train, unless that would leak.
            if sample.split or sample.group or sizes[original] > 1:
                reason = SkipReason(CONFIRMED_IN_BULK)
            else:
                split = "train"
        yield sample, image, _provenance(in_scene, split, image.digest, original), reason


def _provenance(sample: Sample, split: Split, digest: bytes, original: bytes) -> Provenance:
    origin: Origin = "fair"
    if sample.label_source in MODEL_MADE:
        origin = "model"
    # `label --order` marks rows for training. A split column with no blank cell is the user's own.
    elif split == "train" and sample.marked and (sample.split or sample.label_source):
        origin = "picked"
    marks = [digest[:6].hex(), original[:6].hex()]
    if sample.photograph:  # whose pixels change with its box
        marks.insert(0, key_mark(f"{posixpath.basename(sample.photograph)} {sample.text}"))
    group = sample.group and key_mark(sample.group.encode(errors="replace").decode())
    return Provenance(sample.key, split, origin, group, list(dict.fromkeys(marks)))


def with_test_source(source: Source, tests: Source) -> Source:
    """`tests` are the whole test split, so any test samples of `source` lose theirs."""
    taken = {name for sample in source.samples() for name in (sample.key, sample.photograph)}
    if not any(s.text and not isinstance(s.image, SkipReason) for s in tests.samples()):
        raise GlyphlineError("convert.test_source holds no labelled image.")
    if own := sum(sample.split == "test" for sample in source.samples()):
        log.warning(
            "The source's own %s test sample(s) are used to train and validate, because "
            "convert.test_source is the test split.",
            f"{own:,}",
        )

    def distinct(name: str) -> str:
        return f"test_source/{name}" if name and name in taken else name

    def samples() -> Iterator[Sample]:
        for each in all_as_test(tests).samples():
            key, photograph = distinct(each.key), distinct(each.photograph)
            yield each._replace(key=key, photograph=photograph, from_test_source=True)
        for each in source.samples():
            yield each._replace(split=None, marked=False) if each.split == "test" else each

    return replace(source, samples=samples, files=[*source.files, *tests.files])


def all_as_test(source: Source) -> Source:
    def samples() -> Iterator[Sample]:
        return (sample._replace(split="test", marked=True) for sample in source.samples())

    return replace(source, samples=samples)


def announce_splits(selection: Selection, settings: ConvertSettings) -> None:
    kept = selection.kept_splits
    if kept:
        own = (split for split in SPLITS if split in selection.usable)
        log.info("Keeping the source's own splits: %s.", ", ".join(own))
    shares = {"val": settings.val_fraction, "test": settings.test_fraction}
    lacking = [split for split, share in shares.items() if share and split not in kept]
    if lacking and selection.marked["train"] and "train" not in kept:
        log.warning(
            "No row's split is blank or %s, so some rows that are marked train are used for that.",
            " or ".join(lacking),
        )
    unmarked = sum(selection.usable[split] for split in (None, "train")) - selection.marked["train"]
    if lacking and "train" in kept and unmarked < _MIN_IMAGES:
        log.warning(
            "Only %d row(s) are left for %s, as the split column assigns all the others. Assign "
            "more rows there, or clear that column.",
            *(unmarked, " and ".join(lacking)),
        )
    divided = selection.divided_groups if len(kept) > 1 else set()
    if divided:
        log.warning(
            "%d group(s), such as %r, have rows that are marked for different splits. The rows "
            "stay as marked, so data leakage may make the test accuracy too high.",
            *(len(divided), min(divided)),
        )
    if whole := len(selection.groups) - len(divided):
        log.info("Keeping each of %s groups in one split.", f"{whole:,}")


class _Splitter:
    """Keeps the splits that a source has, and carves the others out of the rest of it."""

    def __init__(
        self,
        kept: Collection[Split],
        of_groups: Mapping[str, Split | None],
        val_fraction: float,
        test_fraction: float,
    ) -> None:
        """`kept` are the splits that no sample leaves. `of_groups` has those of whole groups."""
        self._of_groups = {name: s if s in kept else None for name, s in of_groups.items()}
        self._val_fraction = 0.0 if "val" in kept else val_fraction
        self._test_fraction = 0.0 if "test" in kept else test_fraction
        # Copies get the same position, so only images that were placed otherwise are remembered.
        self._first_held: dict[bytes, tuple[Split, str, bool]] = {}
        self._first_marked: dict[bytes, tuple[Split, str, bool]] = {}  # by the exact pixels

    def leave_none_empty(self, positions: Iterable[float]) -> None:
        """Widen a share that none of `positions` would fall into, if some remain to train on."""
        if len(ranked := sorted(set(positions))) < 3:
            return
        if self._test_fraction:
            self._test_fraction = max(self._test_fraction, (ranked[0] + ranked[1]) / 2)
        if self._val_fraction:
            self._val_fraction = max(self._val_fraction, 1 - (ranked[-2] + ranked[-1]) / 2)

    def place(self, sample: Sample, digest: bytes, original: bytes) -> tuple[Split, str | None]:
        """The sample's split, and the key of a copy that is already in another, if there is one.

        `original` is the digest that it shares with its near copies. Only samples of the kept
        splits may have a split of their own, and they must come first.
        """
        given = sample.split or self._of_groups.get(sample.group)
        shares = self._val_fraction, self._test_fraction
        split = given or split_at(position(sample.group, original), *shares)
        remembered = (
            self._first_held.setdefault if given or self._of_groups else self._first_held.get
        )
        own = split, sample.key, sample.marked
        first_split, first_key, first_is_marked = remembered(original[:12], own)
        if sample.marked and first_is_marked:  # their own rows outweigh a mere likeness
            first_split, first_key, _ = self._first_marked.setdefault(digest[:12], own)
        elif first_split == "train" and not (given or sample.group):
            split = "train"
        return split, None if first_split == split else first_key
