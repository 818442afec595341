import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import TRICKY_LABELS, glyphline, refused, render, succeeds

from glyphline import GlyphlineError, Reader


@pytest.fixture
def model(project):
    """The model file alone, away from everything that made it."""
    return Path(shutil.copy(project / "model.onnx", "model.onnx"))


@pytest.fixture
def images():
    Path("new").mkdir()
    for text in TRICKY_LABELS:
        render(text, seed=9999).save(f"new/{text}.png")


def test_zeros_and_repeats_survive_from_label_to_reading(model, images):
    lines = succeeds("predict model.onnx new --json").stdout.splitlines()
    rows = [json.loads(line) for line in lines]
    assert {row["path"]: row["text"] for row in rows} == {f"new/{t}.png": t for t in TRICKY_LABELS}
    assert all(0.5 < row["confidence"] <= 1 for row in rows)


def test_an_unreadable_file_is_reported_and_the_rest_are_read(model, images):
    Path("bad.png").write_text("text")
    result = glyphline("predict model.onnx bad.png gone.png new/007.png")
    assert result.exit_code == 1
    assert result.stdout.split("\t")[:2] == ["new/007.png", "007"]
    assert "bad.png: not a PNG" in result.stderr
    assert "gone.png: No such file" in result.stderr


def test_a_folder_without_images_is_refused(model):
    Path("empty").mkdir()
    assert "empty holds no images" in refused("predict model.onnx empty")


def test_the_reader_takes_every_kind_of_image(model, images):
    path, image = Path("new/100.png"), render("100", seed=9999)
    readings = Reader(model).read_many(
        [path, str(path), path.read_bytes(), image, np.asarray(image)]
    )
    assert readings == [readings[0]] * 5
    assert readings[0].text == "100"
    assert Reader(model).read_many(np.stack([image] * 2)) == readings[:2]
    for one_image in ("new/100.png", np.asarray(image), np.asarray(image.convert("RGB"))):
        with pytest.raises(TypeError, match="use read"):
            Reader(model).read_many(one_image)


def test_files_passed_over_in_a_folder_are_mentioned(model, images):
    Path("new/photo.heic").touch()
    assert "new/photo.heic" in succeeds("predict model.onnx new").stderr


@pytest.mark.parametrize(
    ("metadata", "message"),
    [({}, "not a glyphline model"), ({"glyphline": '{"format_version": 2}'}, "Upgrade glyphline")],
)
def test_a_foreign_or_newer_model_is_refused(model, metadata, message):
    content = onnx.load(model)
    onnx.helper.set_model_props(content, metadata)
    onnx.save(content, model)
    with pytest.raises(GlyphlineError, match=message):
        Reader(model)


def test_a_damaged_or_missing_model_is_refused(model, images):
    model.write_bytes(model.read_bytes()[:5000])
    assert "model.onnx is damaged" in refused("predict model.onnx new")
    assert "gone.onnx does not exist" in refused("predict gone.onnx new")
