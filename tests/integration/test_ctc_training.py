"""The loss's three options as training parameters."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import read_csv, refused, render, succeeds

from glyphline import Reader
from glyphline.reading.onnx_model import OnnxModel

TRAIN = "train {} --out keras -S train.start_from=scratch"
TRAIN += " -S train.steps=200 -S train.validations=1 -S train.frame_width=4"
TRAIN += " -S train.batch_size=16 -S train.augment=0"

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("empty_store")]


def exported(records):
    succeeds("export keras --records {} --out model.onnx -S export.check_images=8", records)
    return "model.onnx"


def test_a_model_that_does_not_merge_repeats_tells_its_decoder(project, tmp_path):
    succeeds(f"{TRAIN} -S train.ctc_merge_repeated=false", project / "records")
    model = tmp_path / exported(project / "records")
    assert OnnxModel(model).alphabet.decode(np.eye(8)[[2, 2]]) == "11"
    for reader in Reader(model), Reader(model, beam_width=8), Reader(model, pattern="[01]+"):
        assert reader.read(render("1100", seed=9999)).text == "1100"


def test_collapsing_repeats_teaches_the_labels_without_them(project):
    result = succeeds(f"{TRAIN} -S train.preprocess_collapse_repeated=true", project / "records")
    assert "have a doubled character" in result.stderr
    assert Reader(exported(project / "records")).read(render("1003", seed=9999)).text == "103"


def test_a_label_that_is_too_long_is_refused_or_ignored(project, images):
    shutil.copytree(project / "images", "images/train")
    render("1").save("images/train/123457_9000.png")
    shutil.copytree("new", "images/val")
    Path("images/test").mkdir()
    render("12", seed=9000).save("images/test/12.png")
    succeeds("convert images --out records -S convert.height=16")
    assert "too long for its image" in refused(TRAIN, "records")
    result = succeeds(f"{TRAIN} -S train.ignore_longer_outputs_than_inputs=true", "records")
    assert "Ignoring 1 label(s)" in result.stderr
    last = read_csv("keras/history.csv")[-1]
    assert math.isfinite(float(last["train_loss"]))
    assert float(last["val_accuracy"]) > 0.9
