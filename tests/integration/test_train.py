import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import (
    SCRATCH,
    all_runs,
    image_folder,
    mlflow_client,
    plain_records,
    probability,
    read_csv,
    read_json,
    refused,
    snapshot,
    succeeds,
)
from training import new_trainer

from glyphline.core.scores import score
from glyphline.ctc.alphabet import Alphabet
from glyphline.pipeline.train.fit import fit
from glyphline.pipeline.train.input_pipeline import validation_batches
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.pipeline.train.trainer import Trainer, Validation
from glyphline.pipeline.train.training import load_and_plan
from glyphline.reading.onnx_model import OnnxModel

pytestmark = pytest.mark.usefixtures("empty_store")


@pytest.fixture
def copied(project):
    for name in ("records", "keras"):
        shutil.copytree(project / name, name)


def test_it_learns_and_keeps_its_curves(project):
    history = read_csv(project, "keras/history.csv")
    assert [row["step"] for row in history] == ["50", "100", "150", "200"]
    best = max(float(row["val_accuracy"]) for row in history)
    assert read_json(project, "keras/model.json")["val_accuracy"] == best > 0.9


@pytest.mark.slow
def test_the_weights_kept_are_the_best_and_not_the_last(project, monkeypatch):
    results = iter([(0.2, 1.0), (0.8, 3.0), (0.8, 2.0), (0.5, 0.1)])
    weights = []

    def validate(trainer, _):
        accuracy, loss = next(results)
        weights.append(trainer.ema_model.get_weights()[0])
        return Validation(loss, accuracy, 0, 10)

    monkeypatch.setattr(Trainer, "validate", validate)
    training = load_and_plan(
        project / "records", TrainSettings(steps=4, validations=4, start_from="scratch")
    )
    network, state, _ = fit(training.model, training.batches, training.plan)
    assert state.best.step == 3
    kept = [np.array_equal(network.get_weights()[0], then) for then in weights]
    assert kept == [False, False, True, False]


@pytest.mark.slow
def test_choices_are_printed_and_logged_and_given_values_are_not_chosen(copied):
    result = succeeds("train records -S train.steps=2 -S train.size=Medium")
    (only,) = all_runs(mlflow_client("."))
    assert "Chose train.frame_width=4: 3.1 frames for each character." in result.stderr
    assert only.data.params["train.frame_width"] == "4"
    assert only.data.tags["chosen.train.frame_width"] == "3.1 frames for each character"
    assert only.data.params["convert.color"] == "False"
    assert "grey" in only.data.tags["chosen.convert.color"]
    assert only.data.params["train.size"] == "medium"
    assert "Chose train.size" not in result.stderr
    assert "chosen.train.size" not in only.data.tags


@pytest.mark.slow
def test_a_params_file_from_before_the_choices_still_trains(copied):
    Path("old.yaml").write_text(
        "format_version: 1\nconvert: {height: null, color: false}\ntrain: {seed: 0, steps: 3, "
        "batch_size: 32, learning_rate: 0.006, weight_decay: 0.1, augment: 1.0, flat_start: 200, "
        "frame_width: 4, validations: 10, experiment: null}"
    )
    succeeds("train records --out keras --params old.yaml")
    assert [row["step"] for row in read_csv("keras/history.csv")] == ["1", "2", "3"]


@pytest.mark.slow
def test_a_short_trial_needs_no_test_split_and_says_that_it_learnt_nothing(copied):
    for shard in Path("records").glob("test-*"):
        shard.unlink()
    result = succeeds(
        "train records --out a -S train.steps=4 -S train.validations=1 -S train.size=small"
    )
    assert "after 4 steps, which only try the pipeline out" in result.stderr
    assert all_runs(mlflow_client("."))[0].data.tags["outcome"] == "trial"
    assert "training 4/4  loss " in result.stderr


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-50]),
        lambda path: path.write_bytes(path.read_bytes().replace(b"text", b"tExt", 1)),
        lambda path: path.write_bytes(b""),
        Path.unlink,
    ],
    ids=["cut", "changed", "emptied", "missing"],
)
def test_a_damaged_shard_is_named_and_the_earlier_model_stays(project, copied, corrupt):
    before = snapshot("keras")
    corrupt(Path("records/train-00000.tfrecord"))
    message = refused("train records --out keras")
    assert "records/train-00000.tfrecord is" in message
    assert "glyphline convert" in message
    assert snapshot("keras") == before
    Path("records/train-00000.tfrecord").unlink(missing_ok=True)  # as the message says
    succeeds("convert {} --out records", project / "images")


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"format_version": 4}', "Upgrade glyphline"), ("{", "damaged"), ("[]", "damaged")],
)
def test_a_newer_or_damaged_manifest_is_refused(copied, content, message):
    Path("records/dataset.json").write_text(content)
    assert message in refused("train records")


def test_a_folder_that_is_not_records_is_refused():
    assert "images has no dataset.json" in refused("train {}", image_folder("images", ["a.png"]))


def test_an_empty_validation_split_is_refused():
    image_folder("images", ["a.png", "b.png", "c.png"])
    succeeds("convert images --out records -S convert.val_fraction=0")
    assert "raise convert.val_fraction" in refused("train records")


@pytest.mark.slow
def test_a_label_too_long_for_its_frames_is_named_with_a_cure_that_works():
    image_folder("images", ["train/12.png", "val/21.png"])
    Image.new("L", (24, 32)).save("images/train/1111.png")  # 6 frames, and it needs 7
    succeeds("convert images --out records")
    message = refused("train records -S train.frame_width=4")
    assert "train/1111.png" in message
    assert "train.frame_width=2" in message
    assert (
        "Chose train.frame_width=2" in succeeds(f"train records -S train.steps=1 {SCRATCH}").stderr
    )


@pytest.mark.slow
def test_a_diverging_run_saves_nothing_and_is_marked_failed(copied):
    before = snapshot("keras")
    message = refused(
        "train records --out keras -S train.learning_rate=1e30 -S train.steps=20 " + SCRATCH
    )
    assert "Lower train.learning_rate" in message
    assert snapshot("keras") == before
    (only,) = all_runs(mlflow_client("."))
    assert only.info.status == "FAILED"
    assert " became " in only.data.tags["stopped_because"]
    assert Path("keras.checkpoints").exists()
    succeeds("train records --out keras -S train.steps=2 -S train.must_learn=false " + SCRATCH)
    assert snapshot("keras") != before


def test_the_seed_decides_the_first_weights_and_a_restart_gets_others(project, monkeypatch):
    training = load_and_plan(project / "records", TrainSettings(start_from="scratch"))
    weights = []

    def stuck(trainer, *_):
        if (first := trainer.values()[0].tobytes()) not in weights[-1:]:
            weights.append(first)
        return 6.0

    monkeypatch.setattr(Trainer, "step", stuck)
    monkeypatch.setattr(Trainer, "validate", lambda *_: Validation(6, 0, 1, 9, above_chance=False))
    training.model.stall_window = 2
    for seed, restarts in (0, 1), (0, 0), (1, 0):
        plan = replace(training.plan, steps=8, flat_start=0, seed=seed, restarts=restarts)
        fit(training.model, training.batches, plan)
    first, restarted, again, other_seed = weights
    assert first == again
    assert len({first, restarted, other_seed}) == 3


@pytest.mark.slow
def test_validation_on_mixed_widths_scores_as_the_exported_file_does(project):
    model, alphabet = OnnxModel(project / "model.onnx"), Alphabet("0123457")
    outputs = [
        (text, model.log_probs(pixels))
        for text, pixels in plain_records(project / "records", "val").values()
    ]
    training = load_and_plan(project / "records", TrainSettings(start_from=project / "keras"))
    one_bucket = validation_batches(
        [project / "records/val-00000.tfrecord"], training.start.manifest, [999]
    )
    measured = new_trainer(training).validate(one_bucket)
    losses = [-np.log(probability(alphabet, text, scores)) for text, scores in outputs]
    assert measured.loss == pytest.approx(np.mean(losses), rel=1e-2)
    exported = score([(text, alphabet.decode(scores)) for text, scores in outputs])
    assert (measured.accuracy, measured.error_rate) == (exported.accuracy, exported.cer)
    assert measured.count == exported.count
