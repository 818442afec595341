"""What `train` chooses from the data."""

import math
from collections import Counter
from itertools import pairwise
from types import SimpleNamespace

import pytest

from glyphline import GlyphlineError
from glyphline.pipeline.train.plan import DeviceInfo, Recipe, make_plan
from glyphline.pipeline.train.ppocr import PpOcr
from glyphline.pipeline.train.record_set import DatasetStats
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.pipeline.train.starts import BuiltIn
from glyphline.pipeline.train.zero_shot import ZeroShot
from glyphline.records.manifest import Manifest


def planned(
    samples=1000,
    width=128,
    length=5,
    symbols=20,
    composed=False,
    devices=(),
    base=None,
    narrower_loss=1,
    recipe=Recipe(),  # noqa: B008  # it is frozen
    **settings,
):
    manifest = SimpleNamespace(
        counts={"train": samples, "val": samples // 8},
        alphabet="x" * symbols,
        height=32,
        channels=1,
        composed=composed,
        files={"provenance.jsonl": ""},
    )
    stats = DatasetStats(Counter({width: samples}), samples * length)
    if base:
        cell_height, loss = base
        recipe = BuiltIn(manifest, cell_height).recipe(
            stats, ZeroShot(loss=loss, narrower_loss=narrower_loss), samples
        )
    return make_plan(TrainSettings(**settings), manifest, stats, recipe, DeviceInfo(*devices))


def test_crowded_text_gets_narrower_frames():
    assert [planned(length=length).frame_width for length in (5, 20, 40)] == [4, 2, 1]


def test_narrow_characters_that_the_base_cannot_read_keep_their_columns():
    def frame_width(cell_height, length):
        return planned(length=length, base=(cell_height, 4)).frame_width

    assert [frame_width(6, length) for length in (3, 4, 5, 10, 20)] == [6, 5, 4, 4, 2]
    assert [frame_width(3, length) for length in (3, 10)] == [3, 3]


def test_images_that_the_base_cannot_read_move_it_further():
    usual, warped, other_script = (planned(100, base=(4, loss)) for loss in (2, 4, math.inf))
    assert (usual.recipe.freezes, usual.recipe.camera, usual.synthetic) == (True, True, 1500)
    assert (warped.recipe.freezes, warped.recipe.camera, warped.synthetic) == (False, False, 0)
    assert (other_script.recipe.freezes, other_script.synthetic) == (False, 1500)
    assert warped.learning_rate == other_script.learning_rate > 4 * usual.learning_rate
    assert "cannot read such images" in warped.reasons["learning_rate"]


def test_more_data_or_more_symbols_get_a_larger_network():
    sizes = [planned(), planned(samples=100_000), planned(symbols=500), planned(symbols=3000)]
    assert [one.size for one in sizes] == ["small", "medium", "medium", "large"]


def test_training_grows_with_the_data_up_to_a_limit_on_work():
    few, more, many, most = (planned(samples).steps for samples in (50, 2000, 10**5, 10**7))
    assert 1000 == few < more < many == most
    assert planned(10**5, width=256).steps < many


def test_a_long_run_gets_a_lower_rate():
    assert [planned(steps=n).learning_rate for n in (10, 2500, 10_000)] == [0.012, 0.012, 0.006]


def test_augmentation_follows_how_often_an_image_is_seen():
    assert [planned(n).augment for n in (1000, 30_000, 10**6)] == [1, 0.5, 0]
    assert planned(10**6, composed=True).augment == 1


def test_the_batch_and_the_rate_grow_with_the_hardware_as_far_as_the_data_allows():
    powers = [(1, False), (2, False), (1, True), (4, True)]
    large = [planned(10**5, steps=1000, devices=devices) for devices in powers]
    assert [one.batch_size for one in large] == [32, 64, 128, 512]
    assert [one.learning_rate for one in large] == [0.012, 0.017, 0.018, 0.018]
    assert [planned(1000, devices=devices).batch_size for devices in [*powers, (3,)]] == [
        32
    ] * 4 + [30]
    assert [planned(devices=(1, True, half)).mixed_precision for half in (True, False)] == [1, 0]
    with pytest.raises(GlyphlineError, match="or try 30"):
        planned(batch_size=32, devices=(3,))


def test_every_choice_can_be_given():
    given = {"steps": 7, "size": "large", "augment": 0, "frame_width": 8, "patience": 3}
    given |= {"validations": 2, "learning_rate": 0.1, "batch_size": 6, "mixed_precision": False}
    plan = planned(**given, last_fit=False, devices=(2, True, True))
    assert vars(plan).items() >= {**given, "reasons": {}}.items()
    assert planned(steps=5000).patience == 0 < planned().patience


def test_few_labels_from_a_pretrained_start_are_cross_validated_on_few_more_images():
    folded, plain = planned(400, base=(4, 1)), planned(400, base=(4, 1), last_fit=False)
    assert (folded.folds, folded.last_fit, plain.folds) == (3, True, 1)
    seen = folded.steps * folded.batch_size * (3 * 0.7 + 0.3)
    assert seen <= plain.steps * plain.batch_size
    assert planned(1000, base=(4, 1)).folds == planned(400, composed=True, base=(4, 1)).folds == 1


def test_a_validation_split_too_small_to_choose_by_joins_the_refitting():
    few, enough = planned(100), planned(1000)
    assert (few.last_fit, few.patience, few.folds) == (True, 0, 1)
    assert not enough.last_fit
    assert not planned(100, patience=50).last_fit


def test_the_base_trains_longer_with_more_labels_and_keeps_replaying():
    plans = [planned(samples, base=(4, 0.1)) for samples in (80, 320, 700, 4000)]
    seen = [plan.steps * plan.batch_size for plan in plans]
    assert all(later > 1.4 * earlier for earlier, later in pairwise(seen))
    assert [plan.synthetic for plan in plans] == [1500, 1500, 2800, 6000]
    assert planned(4000, base=(4, 2)).synthetic == 0


def test_images_are_narrowed_only_if_they_read_better_so_and_the_labels_have_room():
    def frame_width(length, better):
        return planned(
            length=length, base=(4, 1), narrower_loss=0.8 if better else 0.95
        ).frame_width

    assert [frame_width(5, False), frame_width(5, True), frame_width(12, True)] == [4, 5, 4]


def test_a_processor_that_has_bfloat16_trains_in_it():
    plain, fast = (planned(devices=(1, False, half)) for half in (False, True))
    assert (plain.mixed_precision, fast.mixed_precision, fast.half_dtype) == (0, 1, "bfloat16")
    assert planned(devices=(1, True, True)).half_dtype == "float16"


def test_the_more_ppocr_misreads_the_more_layers_train_and_the_stronger_the_augmentation(ppocr):
    stats = DatasetStats(Counter({128: 400}), 2000)
    stats.symbols.update("ABC" * 100)
    manifest = Manifest.model_construct(
        height=48, alphabet="ABC", params={}, counts={"train": 400}, composed=False
    )
    start = PpOcr.named(ppocr("v6_rec"), manifest, stats)

    def chosen(error_rate):
        recipe = start.recipe(stats, ZeroShot(error_rate=error_rate), 400)
        plan = planned(400, recipe=recipe, steps=300)  # six passes
        return recipe.trained_share, plan.augment

    assert list(map(chosen, (0.05, 0.2, 0.6))) == [(0.45, 0.5), (1, 0.7), (1, 1)]
