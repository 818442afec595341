import json
import random
import re
from pathlib import Path

import pytest
from PIL import ImageFilter, ImageOps
from support import (
    all_runs,
    glyphline,
    mlflow_client,
    photographs,
    read_json,
    refused,
    released,
    succeeds,
    write,
)

from glyphline.drift import check
from glyphline.reading.onnx_model import OnnxModel


def usual(count=100, symbols="00011123457", lengths=(1, 4)):
    rng = random.Random(1)
    return ["".join(rng.choices(symbols, k=rng.randint(*lengths))) for _ in range(count)]


def drifted(folder="new"):
    result = glyphline(f"drift model.onnx {folder} --json")
    report = json.loads(result.stdout)
    assert result.exit_code == 3 * report["drifted"]
    return {finding["measure"]: finding for finding in report["findings"] if finding["drifted"]}


def test_images_of_the_same_kind_pass_at_any_size(model):
    photographs("new", usual(), lambda i: i.resize((2 * i.width, 2 * i.height), 0), seed=1000)
    assert not drifted()
    assert succeeds("drift model.onnx new").stdout.startswith("No drift: 100 images in new")


@pytest.mark.parametrize(
    ("change", "measure", "words"),
    [
        (lambda i: i.crop((0, 0, i.width, 24)), "bottom", "as if cut off"),
        (lambda i: i.crop((0, 0, i.width // 2, 32)), "shape", "narrower"),
        (lambda i: i.filter(ImageFilter.GaussianBlur(2)), "sharpness", "more blurred"),
        (lambda i: i.point(lambda level: level // 2), "brightness", "darker"),
        (ImageOps.invert, "polarity", "light on dark"),
    ],
)
def test_a_changed_camera_is_named(model, change, measure, words):
    photographs("new", usual(), change, seed=1000)
    assert words in drifted()[measure]["message"]


@pytest.mark.parametrize(
    ("texts", "measure", "words"),
    [
        (usual(lengths=(5, 6)), "length", "longer texts"),
        (usual(symbols="7775"), "characters", "'7' is in"),
        (usual(symbols="KMW896"), "confidence", "less confidence"),
    ],
)
def test_other_texts_are_named(model, texts, measure, words):
    photographs("new", texts, seed=1000)
    assert words in drifted()[measure]["message"]


def test_one_camera_of_several_is_noticed_and_shown(model):
    photographs("new/good", usual(85), seed=1000)
    photographs("new/dark", usual(15), lambda i: i.point(lambda level: level // 2), seed=2000)
    finding = drifted()["brightness"]
    assert finding["message"] == "15% of the images are darker than any before."
    assert sum("dark" in name for name in finding["examples"]) >= 4


def test_files_that_cannot_be_read_count_once_they_are_many(model):
    photographs("new", usual(50), seed=1000)
    write("new/0.png", "")
    assert succeeds("drift model.onnx new").stdout.startswith("No drift")
    for number in range(10):
        write(f"new/{number}.png", "")
    assert "- 17% of the files cannot be read." in glyphline("drift model.onnx new").stdout


def test_a_large_folder_is_sampled(model, monkeypatch):
    monkeypatch.setattr(check, "_MAX_IMAGES", 40)
    photographs("new", usual(), seed=1000)
    assert "(40 were measured.)" in succeeds("drift model.onnx new").stdout


def test_the_page_shows_examples_and_replaces_only_itself(model, page):
    photographs(folder := "<b>new", usual(40), ImageOps.invert, seed=1000)
    for _ in range(2):
        assert glyphline("drift model.onnx {} --page drift.html", folder).exit_code == 3
    page.set_viewport_size({"width": 390, "height": 700})
    page.goto(Path("drift.html").absolute().as_uri())
    assert "light on dark" in page.inner_text("body")
    assert folder in page.inner_text("p")
    assert re.search(r"Checked on \d{4}-\d\d-\d\d", page.inner_text("p"))
    assert "100% of the measured images are affected: 40 of 40." in page.inner_text("body")
    assert page.locator("details").first.locator("li").count() == 40
    assert page.eval_on_selector_all("img", "all => all.filter(i => i.naturalWidth).length") >= 15
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    write("drift.html", b"<p>My notes</p>" + Path("drift.html").read_bytes())
    assert "another --page" in refused("drift model.onnx {} --page drift.html", folder)


def test_a_check_is_logged_as_a_run(model, empty_store):
    photographs("new", usual(40), ImageOps.invert, seed=1000)
    assert glyphline("drift model.onnx new --mlflow").exit_code == 3
    (run,) = all_runs(client := mlflow_client("."))
    assert (run.info.status, run.data.metrics["drifted"]) == ("FINISHED", 1)
    assert run.data.metrics["shift_brightness"] == -1
    assert run.data.tags["trained_in_run"] == OnnxModel(model).info.run_id
    assert read_json(client.download_artifacts(run.info.run_id, "drift.json", "."))["drifted"]


def test_the_profile_is_small_and_judges_confidence_only_on_unseen_images(model, project):
    profile, counts = (
        OnnxModel(model).info.profile,
        read_json(project, "records/dataset.json")["counts"],
    )
    assert profile.images == 200
    assert profile.measures["confidence"].images == counts["val"] + counts["test"]
    assert len(profile.model_dump_json()) < 10_000


def test_too_few_images_are_refused_with_a_number(model):
    photographs("new", usual(29))
    assert "29 image(s), too few to tell. Collect at least 30" in refused("drift model.onnx new")


@pytest.mark.parametrize("commit", ["9da4316", "390598e"])
def test_a_released_model_needs_exporting_again(commit):
    released(commit)
    photographs("new", usual(30))
    assert "Run `glyphline export` again" in refused("drift models/model.onnx new")
    assert len(succeeds("pick models/model.onnx new --count 3").stdout.splitlines()) == 4
