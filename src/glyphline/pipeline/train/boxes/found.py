"""The boxes that `train` has made, and the records as they are with those boxes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from pydantic import BaseModel

from glyphline.core.progress import tracked
from glyphline.core.threads import on_all_cores
from glyphline.images.boxes import Corners
from glyphline.images.decoding import BadImageError, to_image, to_pixels
from glyphline.images.pyramid import Pyramid
from glyphline.images.samples import SPLITS, TRAINED_ON, Record, Split
from glyphline.model_info import key_mark
from glyphline.pipeline.train.record_set import NO_KEY
from glyphline.records.manifest import Manifest, Photographs, Shard
from glyphline.records.photographs import Photograph, PlacedText, crop_pixels, read_photographs
from glyphline.records.shards import ShardWriter, read_records


class Found(BaseModel, frozen=True):
    """Checkpoints hold it, so no search runs twice."""

    boxes: dict[str, PlacedText]  # by key
    # Validation and test texts without a box, as a locator places them that has not seen them.
    held_out: dict[str, Corners] = {}
    spotted: list[int]  # how many typed texts had a box: at first, and after each round
    is_final: bool


def needs_search(manifest: Manifest) -> bool:
    return bool(manifest.photographs and any(map(manifest.photographs.unboxed.get, TRAINED_ON)))


def by_mark(records: Path, manifest: Manifest, found: Found) -> dict[str, Corners | None]:
    """As a trained model stores them, with the texts that were not found."""
    assert manifest.photographs
    shards = manifest.photographs.checked_shards(records, *TRAINED_ON)
    missing = [text.key for each in read_photographs(shards) for text in each.unboxed]
    boxes = dict.fromkeys(missing) | {key: text.corners for key, text in found.boxes.items()}
    return {key_mark(key): corners for key, corners in boxes.items()}


@contextmanager
def with_boxes(
    records: Path, manifest: Manifest, found: Found, for_a_round: bool = False
) -> Iterator[Manifest]:
    """A manifest of temporary shards, whose names are whole paths.

    A training text is cut at its box, and left out if it has none. No validation or test text is
    cut by its label, which would flatter a model. A round has the training split alone.
    """
    stored = manifest.photographs
    assert stored
    splits: tuple[Split, ...] = ("train",) if for_a_round else SPLITS
    with TemporaryDirectory(prefix="glyphline-") as temporary:
        (folder := Path(temporary, Photographs.FOLDER)).mkdir()
        with ShardWriter(folder.parent) as crops, ShardWriter(folder) as photographs:
            for split in filter(manifest.counts.get, splits):
                cuts: dict[str, Record | None] = {}
                originals = read_photographs(stored.checked_shards(records, split))
                each = on_all_cores(partial(_boxed, split, found, manifest), originals)
                for photograph, own in tracked(each, "cutting", stored.counts[split]):
                    photographs.write_example(split, photograph.features())
                    cuts |= own
                for record in read_records(manifest.checked_shards(records, split)):
                    for kept in _in_place_of(record, split, cuts, found, manifest):
                        crops.write(split, kept)
        counts, shards = crops.counts, _placed(folder.parent, crops.shards())
        if for_a_round:  # which never validates, but plans as if it did
            counts["val"] = counts["train"]
            shards += [shard.model_copy(update={"split": "val"}) for shard in shards]
        whole = Photographs(counts=photographs.counts, shards=_placed(folder, photographs.shards()))
        yield manifest.model_copy(update={"counts": counts, "shards": shards, "photographs": whole})


def _boxed(
    split: Split, found: Found, manifest: Manifest, photograph: Photograph
) -> tuple[Photograph, dict[str, Record | None]]:
    """With the new crops by key: None for a text that has to be found, and was not."""
    image, cuts = Pyramid(photograph.image), dict[str, Record | None]()
    for text in photograph.labelled:
        made = found.boxes.get(text.key)
        box = found.held_out.get(text.key) if split != "train" else made.corners if made else None
        if box or text in photograph.unboxed:
            cuts[text.key] = None
        if box:
            with suppress(BadImageError):  # mostly beyond the edge
                cuts[text.key] = Record(
                    text.key, text.text or "", crop_pixels(image, box, manifest)
                )
    texts = [found.boxes.get(text.key, text) for text in photograph.texts]
    if texts != photograph.texts and photograph.unboxed:  # it can now be reduced
        photograph = Photograph.of(photograph.key, image, texts)._replace(
            original=photograph.original
        )
    else:
        photograph = photograph._replace(texts=texts)
    return photograph, cuts


def _in_place_of(
    record: Record, split: Split, cuts: dict[str, Record | None], found: Found, manifest: Manifest
) -> Iterator[Record]:
    if record.key not in cuts:
        yield record
    elif cut := cuts[record.key]:
        yield cut
        if split == "train" and found.boxes[record.key].origin == "tightened":
            yield Record(NO_KEY, record.text, record.pixels)  # the reader may be given such a box
    elif split != "train":  # it counts as misread, and its label must still fit its frames
        size = manifest.height * len(record.text), manifest.height
        line = to_image(record.pixels).resize(size, Image.Resampling.BILINEAR)
        yield Record(record.key, record.text, to_pixels(line))


def _placed(folder: Path, shards: list[Shard]) -> list[Shard]:
    return [shard.model_copy(update={"name": str(folder / shard.name)}) for shard in shards]
