"""`convert.unlabelled`: images without labels, as separate records for `train` to pseudo-label."""

import logging
import os
from collections.abc import Iterable
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np

from glyphline.core.errors import GlyphlineError
from glyphline.core.progress import tracked
from glyphline.core.ray_cluster import Cluster
from glyphline.images import thumbnails
from glyphline.images.pyramid import Pyramid
from glyphline.images.samples import Record, SkipReason
from glyphline.images.thumbnails import NEAR_COPY, thumbnail
from glyphline.pipeline.convert.decode_task import ImageSpec
from glyphline.pipeline.convert.decoding import decodable, decode_all
from glyphline.pipeline.convert.duplicates import Duplicates
from glyphline.pipeline.convert.skipped import Skipped
from glyphline.records.manifest import Unlabelled
from glyphline.records.photographs import Photograph
from glyphline.records.shards import ShardWriter
from glyphline.sources.detect import as_folder
from glyphline.sources.entry import Entry, OpenFiles
from glyphline.sources.readers.image_folder import split_images
from glyphline.sources.source import Sample, key_of

log = logging.getLogger(__name__)

_LABELLED, _HELD_OUT = "the same image has a label", "it is a copy of a validation or test image"
_MAX_COMPARED = 20_000  # held-out images


def find_unlabelled(path: Path, opened: OpenFiles) -> list[Sample]:
    if not (root := as_folder(Entry.of(path), opened)):
        raise GlyphlineError(f"convert.unlabelled={path} is not a folder or zip of images.")
    if not (names := split_images(root, root.names())[0]):
        raise GlyphlineError(f"convert.unlabelled={path} holds no images.")
    return [Sample(key_of(name), "", root / name) for name in names]


def without_files_of(labelled: Iterable[Sample], samples: list[Sample]) -> list[Sample]:
    """Those files are to be skipped. A boxed sample's pixels are a crop's, and would not tell."""

    def file_of(sample: Sample) -> str | None:
        return os.path.realpath(str(sample.image)) if isinstance(sample.image, Entry) else None

    keys = {file_of(sample): sample.key for sample in labelled}
    return [s.skipped(_LABELLED, key) if (key := keys.get(file_of(s))) else s for s in samples]


def write_unlabelled(
    samples: list[Sample],
    records: Path,
    spec: ImageSpec,
    labelled: Duplicates,
    held_out: Iterable[Record] | None,
    cluster: Cluster | None,
) -> Unlabelled:
    """Into a subfolder of `records`.

    Without `held_out`, they are whole photographs. A fixed camera's all look alike, so `train`
    finds their near copies, by their readings.
    """
    (folder := records / Unlabelled.FOLDER).mkdir()
    held_thumbnails = [thumbnail(record.pixels) for record in islice(held_out or (), _MAX_COMPARED)]
    held, skipped = np.reshape(held_thumbnails, (-1, thumbnails.SIZE)), Skipped()
    decoded = decode_all(samples, len(samples), spec, cluster)
    with closing(decoded), ShardWriter(folder) as writer:
        for sample, image in tracked(decoded, "reading unlabelled", len(samples)):
            if isinstance(image, SkipReason):
                skipped.add(sample, image)
            elif twin := labelled.key_of(image.digest):
                skipped.add(sample, SkipReason(_LABELLED, twin))
            elif (held @ thumbnail(image.pixels)).max(initial=0) >= NEAR_COPY:
                skipped.add(sample, SkipReason(_HELD_OUT))
            elif held_out is not None:
                writer.write("train", Record(sample.key, "", image.pixels))
            elif not isinstance(file := decodable(sample.image), SkipReason):
                whole = Pyramid(file, spec.preprocessing.bit_depth)
                writer.write_example("train", Photograph.of(sample.key, whole, []).features())
    skipped.save(folder)
    if not (count := writer.counts["train"]):
        log.warning("Every image in convert.unlabelled has a label already, or cannot be read.")
    return Unlabelled(
        count=count,
        skipped=dict(skipped.causes),
        photographs=held_out is None,
        shards=writer.shards(),
    )
