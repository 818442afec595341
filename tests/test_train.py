import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import (
    activated,
    all_runs,
    image_folder,
    mlflow_client,
    read_csv,
    read_json,
    refused,
    render,
    run,
    snapshot,
    succeeds,
)

from glyphline.alphabet import Alphabet
from glyphline.data.manifest import Manifest
from glyphline.learning.feed import training_batches, validation_batches
from glyphline.learning.fit import fit
from glyphline.learning.frames import frame_count
from glyphline.learning.fused_norm import with_standard_layers
from glyphline.learning.network import build_network
from glyphline.learning.quiet_keras import keras
from glyphline.learning.settings import TrainSettings
from glyphline.learning.trainer import Trainer, Validation
from glyphline.scores import Score


@pytest.fixture
def copied(project):
    for name in ("records", "keras"):
        shutil.copytree(project / name, name)


def parts(project, settings):
    records = project / "records"
    manifest = Manifest.load(records)
    alphabet = Alphabet(manifest.alphabet)
    network = build_network(manifest.height, 1, alphabet.class_count, settings.frame_width)
    training = training_batches(manifest.checked_shards(records, "train"), manifest, settings)
    validation = validation_batches(manifest.checked_shards(records, "val"), manifest)
    return network, alphabet, training, validation


def test_it_learns_and_keeps_its_curves(project):
    history = read_csv(project, "keras/history.csv")
    assert [row["step"] for row in history] == ["100", "200", "300", "400"]
    best = max(float(row["val_accuracy"]) for row in history)
    assert read_json(project, "keras/model.json")["val_accuracy"] == best > 0.9


def loss_after(steps, settings):
    keras.utils.set_random_seed(settings.seed)
    network, alphabet, training, _ = parts(Path(), settings)
    trainer = Trainer(network, alphabet, settings)
    return np.mean([float(trainer.step(batch)) for batch in training.take(steps)][-25:])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["captcha_images_v2", "arithmetic"])
def test_real_captchas_leave_the_ctc_plateau_on_the_default_schedule(public_data, name):
    succeeds("convert {} --out records", public_data / f"{name}.zip")
    # A stalled run stays near 15 on the first set, and between 3 and 7 on the second.
    assert loss_after(300, TrainSettings(seed=1)) < 2.5


@pytest.mark.slow
def test_the_flat_start_finds_patterned_text_far_from_the_edges():
    rng = np.random.default_rng(0)
    Path("images").mkdir()
    for number in range(300):
        text = f"{rng.integers(10)}{rng.choice(list('+-x'))}{rng.integers(10)}="
        page = np.pad(render(text, number), ((0, 0), (90, 90)), constant_values=240)
        speckled = (page + rng.normal(0, 60, page.shape)).clip(0, 255).astype(np.uint8)
        Image.fromarray(speckled).save(f"images/{text}_{number}.png")
    succeeds("convert images --out records -S convert.height=16")
    assert loss_after(300, TrainSettings(seed=1)) < 1.5  # about 5 with flat_start=0


@pytest.mark.parametrize("frame_width", [1, 2, 4, 8])
def test_the_network_gives_the_frames_that_the_loss_is_told_of(frame_width):
    network = build_network(19, 3, 5, frame_width)
    for width in (1, 30, 33):
        logits = network(np.zeros((2, 19, width, 3), np.uint8))
        assert logits.shape == (2, frame_count(width, frame_width), 5)


def test_fused_batch_norm_acts_as_the_standard_layer_that_is_saved():
    fused = build_network(16, 1, 5, 4)
    standard = with_standard_layers(fused)
    assert all(type(layer).__module__.startswith("keras.") for layer in standard.layers)
    images = np.random.default_rng(0).integers(0, 256, (32, 16, 128, 1), np.uint8)
    for training in (True, False):
        expected = standard(images, training=training)
        np.testing.assert_allclose(fused(images, training=training), expected, rtol=1e-2, atol=1e-2)


def test_the_loss_is_the_negative_log_probability_of_the_label(project):
    settings = TrainSettings()
    network, alphabet, _, validation = parts(project, settings)
    network.set_weights(keras.saving.load_model(project / "keras/model.keras").get_weights())
    losses = []
    for batch in validation:
        logits = network(batch.images).numpy()
        log_probs = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
        for text, width, scores in zip(batch.texts.numpy(), batch.widths, log_probs, strict=True):
            own_frames = scores[: frame_count(int(width), 4)]
            losses.append(-np.log(alphabet.probability(text.decode(), own_frames)))
    measured = Trainer(network, alphabet, settings).validate(validation).loss
    assert measured == pytest.approx(np.mean(losses), rel=1e-3)


def test_the_weights_kept_are_the_best_and_not_the_last(project, monkeypatch):
    settings = TrainSettings(steps=4, validations=4)
    network, *rest = parts(project, settings)
    results = iter([(0.2, 1.0), (0.8, 3.0), (0.8, 2.0), (0.5, 0.1)])
    weights = []

    def validate(*_):
        accuracy, loss = next(results)
        weights.append(network.get_weights()[0])
        return Validation(loss, Score(accuracy, 0, 1, 0, 10))

    monkeypatch.setattr(Trainer, "validate", validate)
    assert fit(network, *rest, settings, lambda *_: None).step == 3
    kept = [np.array_equal(network.get_weights()[0], then) for then in weights]
    assert kept == [False, False, True, False]


def test_it_needs_no_test_split_repeats_from_a_seed_and_warns_of_a_poor_model(copied):
    for shard in Path("records").glob("test-*"):
        shard.unlink()
    result = succeeds("train records --out a -S train.steps=4 -S train.validations=1")
    succeeds("train records --out b -S train.steps=4 -S train.validations=1")
    assert read_csv("a/history.csv") == read_csv("b/history.csv")
    assert "misreads most validation images" in result.stderr
    assert "training 4/4  loss " in result.stderr


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-50]),
        lambda path: path.write_bytes(path.read_bytes().replace(b"text", b"tExt", 1)),
        lambda path: path.write_bytes(b""),
        Path.unlink,
    ],
    ids=["cut", "changed", "emptied", "missing"],
)
def test_a_damaged_shard_is_named_and_the_earlier_model_stays(copied, spoil):
    before = snapshot("keras")
    spoil(Path("records/train-00000.tfrecord"))
    message = refused("train records --out keras")
    assert "records/train-00000.tfrecord is" in message
    assert "glyphline convert" in message
    assert snapshot("keras") == before


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"format_version": 2}', "Upgrade glyphline"), ("{", "damaged"), ("[]", "damaged")],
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


def test_a_label_too_long_for_its_frames_is_named_with_a_cure_that_works():
    image_folder("images", ["train/12.png", "val/21.png"])
    Image.new("L", (24, 32)).save("images/train/1111.png")  # 6 frames, and it needs 7
    succeeds("convert images --out records")
    message = refused("train records")
    assert "train/1111.png" in message
    assert "train.frame_width=2" in message
    succeeds("train records -S train.frame_width=2 -S train.steps=1")


def test_a_diverging_run_saves_nothing_and_is_marked_failed(copied):
    before = snapshot("keras")
    message = refused("train records --out keras -S train.learning_rate=1e30 -S train.steps=20")
    assert "Lower train.learning_rate" in message
    assert snapshot("keras") == before
    assert [found.info.status for found in all_runs(mlflow_client("."))] == ["FAILED"]


@pytest.mark.slow
def test_a_terminated_run_leaves_the_earlier_model_and_is_marked_killed(copied):
    before = snapshot("keras")
    command = ["glyphline", "train", "records", "--out", "keras", "-S", "train.steps=100000"]
    with subprocess.Popen(command, env=activated(), stderr=subprocess.PIPE, text=True) as process:
        first_line = process.stderr.readline()
        process.send_signal(signal.SIGTERM)
    assert first_line.startswith("Training ")
    assert process.returncode == 128 + signal.SIGTERM
    assert snapshot("keras") == before
    assert not list(Path().glob(".*partial*"))
    assert [found.info.status for found in all_runs(mlflow_client("."))] == ["KILLED"]


@pytest.mark.slow
def test_training_runs_on_the_device_that_tensorflow_lists_as_a_gpu(copied):
    # A second logical CPU stands in for the GPU.
    script = """
import tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
cpus = tf.config.list_logical_devices("CPU")
tf.config.list_logical_devices = lambda kind: cpus[1:] if kind == "GPU" else cpus
from pathlib import Path
from glyphline.learning import train
real_fit = train.fit
def fit(network, *rest):
    print({weight.value.device[-5:] for weight in network.weights})
    return real_fit(network, *rest)
train.fit = fit
train.train(Path("records"), Path("keras"), train.TrainSettings(steps=2, validations=1))
"""
    assert run(sys.executable, "-c", script).stdout == "{'CPU:1'}\n"
    assert all_runs(mlflow_client("."))[0].data.tags["device"] == "/device:CPU:1"
