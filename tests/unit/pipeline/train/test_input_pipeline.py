from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import plain_records, render, succeeds

from glyphline.core.quiet_tensorflow import tf
from glyphline.ctc.alphabet import Alphabet
from glyphline.pipeline.train.augment import augment
from glyphline.pipeline.train.hardware import WorkerRank
from glyphline.pipeline.train.input_pipeline import (
    WorkerShare,
    own_shards,
    training_batches,
    validation_batches,
)
from glyphline.records.manifest import Manifest

OUT = Path("out")


@pytest.fixture(params=["false", "true"], ids=["grey", "colour"])
def manifest(request, monkeypatch):
    """40 training records in 5 shards, of varying width, with an unsorted Unicode alphabet."""
    monkeypatch.setattr("glyphline.records.shards.RECORDS_PER_SHARD", 8)
    Path("images").mkdir()
    for number in range(40):
        text = f"{number:b}".replace("1", "汉")
        render(text, number).save(f"images/{text}.png")
    options = f"-S convert.color={request.param} -S convert.alphabet=汉z0"
    succeeds(
        f"convert images --out out {options} -S convert.val_fraction=0 -S convert.test_fraction=0"
    )
    return Manifest.load(OUT)


def widths():
    return {pixels.shape[1] for _, pixels in plain_records(OUT).values()}


def training(manifest, count, augment=1, share=(), seed=0):
    shards, share = manifest.checked_shards(OUT, "train"), WorkerShare(*share)
    return list(training_batches(shards, manifest, widths(), 8, seed, augment, share).take(count))


def test_validation_gives_every_record_once_with_its_classes(manifest):
    stored = dict(plain_records(OUT).values())
    for batch in validation_batches(manifest.checked_shards(OUT, "train"), manifest, [60, 120]):
        labels = tf.RaggedTensor.from_sparse(batch.labels).to_list()
        for text, image, width, classes in zip(
            batch.texts.numpy(), batch.images.numpy(), batch.widths.numpy(), labels, strict=True
        ):
            assert tuple(classes) == Alphabet("汉z0").encode(text.decode())
            assert np.array_equal(image[:, :width], stored.pop(text.decode()))
    assert not stored


def test_training_sees_each_record_once_a_pass_in_a_new_order(manifest):
    texts = [text.decode() for batch in training(manifest, 20) for text in batch.texts.numpy()]
    stored = [text for text, _ in plain_records(OUT).values()]
    assert Counter(texts[:40]) == Counter(texts[40:80]) == Counter(stored)
    assert stored != texts[:40] != texts[40:80]


def test_workers_divide_the_records_evenly(manifest):
    shares = [training(manifest, 30, 0, (WorkerRank(worker, 2), 2)) for worker in (0, 1)]
    one, two = ({text for batch in share for text in batch.texts.numpy()} for share in shares)
    assert (len(one), len(two), len(one | two)) == (20, 20, 40)
    assert max(len(batch.texts) for batch in shares[0]) == 4


def test_full_shards_are_dealt_out_and_the_rest_divided():
    assert own_shards("abcde", WorkerRank(1, 3)) == [("b", 1, 0), ("d", 3, 1), ("e", 3, 1)]
    assert own_shards("a", WorkerRank(1, 2)) == [("a", 2, 1)]


def test_training_batches_hold_no_padding_and_little_stretch():
    Path("images").mkdir()
    for number, width in enumerate([*range(60, 140), 900]):
        render(f"{number:02}", number).resize((width, 32)).save(f"images/a{number}.png")
    fractions = "-S convert.val_fraction=0 -S convert.test_fraction=0"
    succeeds(f"convert images --out out -S convert.name_pattern=(.+) {fractions}")
    stored, seen, shapes = dict(plain_records(OUT).values()), set(), set()
    for batch in training(Manifest.load(OUT), 20, augment=0):
        _, _, width, _ = batch.images.shape
        shapes.add(width)
        assert len(batch.texts) >= 2
        assert (batch.widths.numpy() == width).all()
        for text, image in zip(batch.texts.numpy(), batch.images.numpy(), strict=True):
            seen.add(text.decode())
            own = stored[text.decode()][..., 0]
            assert own.shape[1] <= width <= 1.15 * own.shape[1]
            expected = Image.fromarray(own).resize((width, 32), Image.Resampling.BILINEAR)
            assert np.abs(image[..., 0] - np.asarray(expected, int)).max() <= 1
    assert seen == set(stored)
    assert len(shapes) <= 8


@pytest.mark.slow
def test_augmentation_follows_the_seed(manifest):
    def pixels(**settings):
        return [batch.images.numpy().tobytes() for batch in training(manifest, 3, **settings)]

    first = pixels(seed=1)
    assert first[1:] == pixels(seed=1, share=(WorkerRank(), 1, 1))[:2]  # as when resumed
    assert first != pixels(seed=2)
    assert first != pixels(seed=1, augment=0)


def test_augmentation_grows_from_nothing_with_its_strength():
    images = tf.constant(np.stack([np.asarray(render("507"))[..., None]] * 8))

    def change(strength):
        return np.abs(
            augment(images, tf.constant([1, 2]), strength).numpy() - images.numpy().astype(int)
        )

    assert change(0.0).max() <= 1
    assert 1 < change(0.3).mean() < change(1.0).mean() < 40
