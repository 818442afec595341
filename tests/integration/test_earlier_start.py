import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import all_runs, mlflow_client, read_json, refused, render, succeeds

from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.files.stored import file_sha256
from glyphline.model.network import logits_without_padding
from glyphline.model.trained import TrainedModel
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.pipeline.train.training import load_and_plan

IMAGES = np.random.default_rng(0).integers(0, 256, (2, 16, 64, 1), np.uint8)

pytestmark = pytest.mark.usefixtures("empty_store")


def few_labels(options="-S convert.height=16"):
    """The project's model knows 0123457. These lack some, add 8 and 9, and are in other order."""
    rng = random.Random(0)
    Path("images").mkdir()
    for number in range(100):
        text = "".join(rng.choices("987541", k=3))
        render(text, number).save(f"images/{text}_{number}.png")
    fractions = "-S convert.val_fraction=0.4 -S convert.alphabet=987541"
    succeeds(f"convert images --out records {fractions} {options}")


def started(folder):
    return load_and_plan(Path("records"), TrainSettings(start_from=folder)).model.network()


@pytest.mark.parametrize("color", ["false", "true"])
def test_known_symbols_keep_their_outputs(project, color):
    few_labels(f"-S convert.height=16 -S convert.color={color}")
    before = keras.saving.load_model(project / "keras/model.keras")(IMAGES).numpy()
    after = started(project / "keras")(IMAGES.repeat(3 if color == "true" else 1, -1)).numpy()
    assert after.shape[-1] == 7
    np.testing.assert_allclose(after[..., [0, 3, 4, 5, 6]], before[..., [0, 7, 6, 5, 2]], atol=1e-3)


@pytest.mark.slow
def test_a_few_labels_and_steps_go_further_and_the_run_names_its_origin(project):
    few_labels()
    line = "train records -S train.steps=25 -S train.batch_size=8 -S train.validations=1"
    succeeds(f"{line} --out cold -S train.start_from=scratch")
    result = succeeds(f"{line} --out warm -S train.start_from={{}}", project / "keras")
    cold, warm = (read_json(name, "model.json")["val_accuracy"] for name in ("cold", "warm"))
    assert warm > max(cold + 0.3, 0.8)
    assert "no effect" not in result.stderr
    assert "knows 4 of the 6 symbols" in result.stderr
    origin = read_json(project, "keras/model.json")["info"]["run_id"]
    assert origin in [one.data.tags.get("started_from_run") for one in all_runs(mlflow_client("."))]
    succeeds("export warm --records records --out warm.onnx -S export.check_images=4")


def test_a_stored_network_with_strided_convolutions_starts_unchanged(project):
    layers, images = keras.layers, keras.Input((16, None, 1), dtype="uint8", name="image")
    x = layers.Rescaling(1 / 127.5, offset=-1)(images)
    for kernel, strides, padding in (5, 2, "same"), (3, 2, "same"), ((4, 1), 1, "valid"):
        x = layers.Conv2D(8, kernel, strides, padding, use_bias=False)(x)
        x = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))
    stored = keras.Model(images, keras.ops.squeeze(layers.Conv2D(8, 1)(x), axis=1))
    old = Path(shutil.copytree(project / "keras", "old"))
    stored.save(old / "model.keras")
    changed = {"network_sha256": file_sha256(old / "model.keras")}
    TrainedModel.load(old).model_copy(update=changed).save(old)
    shutil.copytree(project / "records", "records")

    network = started(old)
    np.testing.assert_allclose(network(IMAGES), stored(IMAGES), atol=1e-5)
    padded = logits_without_padding(network, tf.constant(IMAGES), tf.constant([37, 64]))
    np.testing.assert_allclose(padded[0, :10], network(IMAGES[:, :, :37])[0], atol=1e-5)


@pytest.mark.parametrize(
    ("height", "start", "options", "message"),
    [
        (32, "keras", "", "convert.height=16"),
        (16, "keras", "-S train.frame_width=2", "Unset train.frame_width"),
        (16, "keras", "-S train.size=large", "leave size unset"),
        (16, "model.onnx", "", "a copy of the folder that `glyphline train` wrote"),
        (16, "gone", "", "not a folder that `glyphline train` wrote"),
    ],
)
def test_a_start_that_cannot_work_is_refused_with_the_cure(
    project, height, start, options, message
):
    few_labels(f"-S convert.height={height}")
    assert message in refused(f"train records {options} -S train.start_from={{}}", project / start)


def test_the_stamp_follows_the_model_to_start_from(project):
    def stamp():
        assert succeeds("stamp -S train.start_from=base").stderr == ""
        return Path("data/stamp/start.json").read_text()

    absent = stamp()
    shutil.copytree(project / "keras", "base")
    present = stamp()
    TrainedModel.load(Path("base")).model_copy(update={"network_sha256": "other"}).save(
        Path("base")
    )
    assert len({absent, present, stamp()}) == 3
