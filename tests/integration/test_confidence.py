import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import read_json, render, succeeds, write, write_rows

from glyphline import Reader
from glyphline.reading.confidence import is_noise
from glyphline.reading.onnx_model import OnnxModel


def test_the_report_states_what_its_threshold_keeps(project):
    metrics = read_json(project, "report/metrics.json")
    lines = (project / "report/readings.jsonl").read_text().splitlines()
    kept = [row for row in map(json.loads, lines) if row["confidence"] >= metrics["threshold"]]
    assert metrics["threshold_coverage"] == len(kept) / len(lines)
    assert metrics["threshold_accuracy"] == np.mean([row["text"] == row["reading"] for row in kept])
    assert read_json(project, "report/evaluation.json")["trust"]["curve"][-1]["coverage"] == 1


@pytest.mark.parametrize("shape", [(16, 60), (32, 128), (200, 700, 3)])
def test_blank_and_noise_images_have_no_confidence(model, shape):
    rng = np.random.default_rng(0)
    empty = [np.full(shape, level, np.uint8) for level in (0, 128, 255)]
    empty += [rng.integers(0, 256, shape, np.uint8) for _ in range(20)]
    empty += [(rng.random(shape) < 0.3).astype(np.uint8) * 255 for _ in range(20)]
    for reader in Reader(model), Reader(model, length=3):
        assert {(each.confidence, each.doubtful) for each in reader.read_many(empty)} == {(0, True)}


@pytest.mark.slow
def test_text_that_is_as_faint_as_in_training_is_not_blank(project):
    faint = [render("007", seed).point(lambda grey: grey // 10) for seed in range(12)]
    rows = [(image, "007", "train") for image in faint[1:]]
    rows += [(render("100", at), "100", split) for at, split in enumerate(["val", "test"] * 3)]
    for at, (image, *_) in enumerate(rows):
        image.save(write(f"images/{at}.png", b""))
    labels = [{"image": f"{at}.png", "text": t, "split": s} for at, (_, t, s) in enumerate(rows)]
    write_rows("images/labels.csv", labels)
    succeeds("convert images --out records -S convert.height=16 -S convert.check_labels=false")
    succeeds(f"export {project}/keras --records records --out model.onnx")
    calibration = OnnxModel(Path("model.onnx")).info.calibration
    assert not calibration.finds_no_text(*[np.asarray(faint[0])[..., None]] * 2)


def test_text_under_noise_is_not_taken_for_noise():
    clean = np.asarray(render("007"))[..., None]
    noisy = clean + np.random.default_rng(0).normal(0, 60, clean.shape)
    assert not is_noise(noisy.clip(0, 255).astype(np.uint8))


@pytest.mark.parametrize("multi_view", [False, True])
@pytest.mark.parametrize("text", ["1111", "007", "5"])
def test_each_character_lies_on_its_ink(model, text, multi_view):
    image = render(text, seed=9999)
    reading = Reader(model, multi_view=multi_view).read(image)
    assert "".join(one.text for one in reading.characters) == reading.text == text
    middles = [14 + 20 * index for index in range(len(text))]
    assert [one.position * image.width for one in reading.characters] == pytest.approx(
        middles, abs=14
    )
    assert all(reading.confidence <= one.confidence <= 1 for one in reading.characters)


def test_the_unclear_character_is_the_least_confident(model):
    reader = Reader(model, pattern="1[27]0")
    blends = (Image.blend(render("120"), render("170"), share / 20) for share in range(21))
    unclear = min(reader.read_many(blends), key=lambda reading: reading.confidence)
    left, middle, right = (one.confidence for one in unclear.characters)
    assert middle < min(left, right)
