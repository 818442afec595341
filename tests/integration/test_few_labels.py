"""Knowing which readings to trust: cross-validation, the threshold, the report and promotion."""

import contextlib
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image, ImageFilter
from support import (
    built_once,
    codes,
    forget_artifact_folders,
    mlflow_client,
    photographs,
    read_csv,
    read_json,
    render,
    started,
    succeeds,
    warmed,
    write_rows,
)

import glyphline
from glyphline.model.sample_facts import SampleFacts
from glyphline.model.trained import TrainedModel
from glyphline.model_info import key_mark
from glyphline.pipeline.evaluate.next_step import Paths, Standing, next_step
from glyphline.pipeline.register.evidence import Contender
from glyphline.pipeline.register.promotion import decide_promotion
from glyphline.pipeline.register.settings import RegisterSettings
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.pipeline.train.training import load_and_plan
from glyphline.reading.onnx_model import OnnxModel
from glyphline.records.manifest import Manifest
from glyphline.report.evaluation import Evaluation
from glyphline.tracking.registry import Registry
from glyphline.tracking.run import Run
from glyphline.tracking.store import open_store

pytestmark = pytest.mark.slow

TEXTS = [f"9{code[:3]}.{code[3]}" for code in codes(130, "0123456789", 4)]
WRONG, BULK, PICKED = 7, range(70, 80), range(80, 100)  # places among the 100 labels


def name(at):
    return f"IMG_{at:04}.png"


def label_rows(count):
    return [
        {
            "image": name(at),
            "text": "9111.1" if at == WRONG else TEXTS[at],
            "label_source": "bulk" if at in BULK else "typed",
            "split": "train" * (at in PICKED),
        }
        for at in range(count)
    ]


def build(folder):
    with contextlib.chdir(folder):
        photographs("photos", TEXTS)
        write_rows("photos/labels.csv", label_rows(100))
        succeeds("convert photos --out records")
        succeeds("train records --out keras -S train.steps=30 -S train.validations=1")
        succeeds("export keras --records records --out model.onnx -S export.check_images=2")
        said = succeeds("evaluate model.onnx --records records --out report").stdout
        succeeds("register model.onnx --out registered.json")
    return said


@pytest.fixture
def few(tmp_path_factory):
    """A copy of that project, in the working folder. Gives what `evaluate` printed."""
    folder, said = built_once(tmp_path_factory, "few labels", build)
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    forget_artifact_folders()  # if this very test has built it
    return said


def keys_in(*splits):
    return {record.key for split in splits for record in glyphline.Dataset("records", split)}


def test_every_label_but_the_tests_is_held_out_and_only_fair_ones_count(few):
    trained, info = TrainedModel.load(Path("keras")), OnnxModel(Path("model.onnx")).info
    assert set(trained.held_out) == set(map(key_mark, keys_in("train", "val")))
    fair = len(keys_in("train", "val")) - len(BULK) - len(PICKED)
    assert info.estimate.count == info.calibration.images == fair
    assert info.profile.measures["confidence"].images == fair
    assert read_json("keras/validation.json")["held_out_accuracy"] == info.estimate.accuracy
    assert f"on {fair} held-out labels" in few
    content = Path("model.onnx").read_bytes()
    assert not any(text.encode() in content for text in TEXTS[:100])


def test_a_fold_trains_on_nothing_that_was_made_from_its_labels(few):
    training = load_and_plan(Path("records"), TrainSettings(steps=10, both_ways_up=True))
    data, fold = training.data, training.folds[1]
    made = {each.pixels.tobytes() for each in [*data.labelled, *data.synthetic] if each.key in fold}
    assert len(made) > 2 * len(fold)
    assert made.isdisjoint(record.pixels.tobytes() for record in data.without(fold))


def test_the_threshold_applies_without_an_option_and_can_be_overruled(few):
    threshold = OnnxModel(Path("model.onnx")).info.threshold.confidence
    blends = [Image.blend(render("9120.5"), render("9170.5"), share / 20) for share in range(21)]
    readings = glyphline.Reader("model.onnx").read_many(blends)
    unsure = min(range(21), key=lambda at: readings[at].confidence)
    assert readings[unsure].confidence < threshold < readings[0].confidence
    assert (readings[unsure].doubtful, readings[0].doubtful) == (True, False)
    assert glyphline.Reader("model.onnx", min_confidence=0).read(blends[unsure]).reason != "unsure"
    assert glyphline.Reader("model.onnx", min_confidence=1).read(blends[0]).reason == "unsure"
    blends[unsure].save("unsure.png")
    assert json.loads(succeeds("predict model.onnx unsure.png --json").stdout)["doubtful"]


def test_an_accuracy_that_is_out_of_reach_is_said_to_be(few):
    line = "export keras --records records --out strict.onnx -S export.wanted_accuracy=0.9999"
    assert "No threshold reaches 99.99% accuracy. At best" in succeeds(line).stderr
    assert OnnxModel(Path("strict.onnx")).info.threshold.coverage > 0


def test_images_of_another_kind_are_unfamiliar_in_every_output(few):
    rng, reader = np.random.default_rng(0), glyphline.Reader("model.onnx", min_confidence=0)
    walls = [
        Image.fromarray(rng.integers(0, 256, (32, 130), np.uint8)).filter(ImageFilter.BoxBlur(2))
        for _ in range(10)
    ]
    words = [render(word) for word in ("hello", "MARKET", "street", "Open")]
    assert all(each.doubtful for each in reader.read_many(walls))
    assert {each.reason for each in reader.read_many(words)} == {"unfamiliar"}
    own = reader.read_many(render(text, 5000) for text in TEXTS[100:])
    assert sum(each.doubtful for each in own) <= 1
    words[0].save("word.png")
    assert succeeds("predict model.onnx word.png").stdout.endswith("\tdoubtful\tunfamiliar\n")
    assert ",true,unfamiliar," in succeeds("predict model.onnx word.png --csv").stdout
    assert len(onnxruntime.InferenceSession("model.onnx").get_outputs()) == 1


def test_a_sign_and_one_more_digit_are_read_though_no_label_has_them(few):
    reader = glyphline.Reader("model.onnx")
    negative = reader.read_many(render(f"-{text}", 5000) for text in TEXTS[100:])
    assert all(each.doubtful or each.text.startswith("-") for each in negative)
    rolled_over = [f"10{text[1:]}" for text in TEXTS[100:]]
    right = [reader.read(render(text, 5000)).text == text for text in rolled_over]
    assert np.mean(right) >= 0.9


def test_fine_tuning_keeps_the_earlier_symbols_and_counts_only_new_images(few):
    more = [(render(code, 9000 + at), code) for at, code in enumerate(codes(40, "0123456789", 6))]
    glyphline.convert(more, "drums")
    start = TrainSettings(start_from=Path("keras"), steps=10)
    training = load_and_plan(Path("drums"), start)
    assert "." in training.start.manifest.alphabet
    assert np.mean(["." in record.text for record in training.data.synthetic]) > 0.25

    rows = [
        {"image": name(at), "text": TEXTS[at], "label_source": "typed", "split": ""}
        for at in range(100, 130)
    ]
    write_rows("photos/labels.csv", label_rows(100) + rows)
    succeeds("convert photos --out records")
    succeeds("train records --out tuned -S train.start_from=keras -S train.steps=3")
    new = {row["image"] for row in rows} - keys_in("test")
    before, after = (TrainedModel.load(Path(each)) for each in ("keras", "tuned"))
    assert after.compared[0].score.count == len(new)
    assert set(after.held_out) == {*before.held_out, *map(key_mark, new)}
    assert all(after.held_out[key] == reading for key, reading in before.held_out.items())


def test_the_report_opens_with_the_estimate_the_threshold_and_a_command_that_works(few, page):
    info = OnnxModel(Path("model.onnx")).info
    page.goto(Path("report/report.html").resolve().as_uri())
    assert page.inner_text("#accuracy b") == f"{info.estimate.accuracy:.1%}"
    assert f"The {len(keys_in('test'))} test images give" in page.inner_text("#accuracy")
    assert "The built-in base, before training, reads" in page.inner_text("#accuracy")
    assert str(info.threshold.confidence) in page.inner_text("#unchecked")
    assert "change the value tenfold" in page.inner_text("#findings")
    program, *arguments = shlex.split(page.inner_text("#next code"))
    assert (program, arguments[0]) == ("glyphline", "label")
    with started(shlex.join(arguments), env=warmed()) as server:
        assert server.token

    flagged = [row["key"] for row in read_csv("report/suspects.csv") if float(row["score"]) >= 0.7]
    assert flagged == [name(WRONG)]
    printed = succeeds(f"predict model.onnx photos/{name(WRONG)} --json").stdout
    shown = page.inner_text("#suspects figure dd small").rstrip("%")
    assert int(shown) == pytest.approx(100 * json.loads(printed)["confidence"], abs=1)


def test_a_report_on_a_source_advises_no_review_and_its_command_works(few, page):
    said = succeeds("evaluate model.onnx --source photos").stderr
    assert f"trained on {len(keys_in('train', 'val')) - len(BULK)} of these test images" in said
    page.goto(Path("source-report/report.html").resolve().as_uri())
    assert "in the source itself" in page.inner_text("#suspects")
    assert "glyphline label" not in page.inner_text("body")
    succeeds(page.inner_text("#next code").removeprefix("glyphline "))


def test_no_threshold_comes_from_images_that_the_model_was_trained_on(few):
    succeeds("convert photos --out again -S convert.val_fraction=0.5")
    shutil.rmtree("keras")
    Path("mlflow.db").unlink()  # so nothing is known of its images, as of an old model's
    assert "cannot decide on a threshold" in succeeds("evaluate model.onnx --records again").stdout
    assert "threshold" not in read_json("report/metrics.json")


def test_the_datasets_path_follows_a_move(few):
    succeeds("register model.onnx")
    client, run_id = mlflow_client("."), read_json("registered.json")["run_id"]
    (used,) = client.get_run(run_id).inputs.dataset_inputs
    assert json.loads(used.dataset.source)["uri"] == str(Path("records").resolve())


@pytest.mark.parametrize(
    ("champion_misreads", "challenger_misreads", "words"),
    [
        (range(20, 40), (), "Promoted to champion: it beats"),
        (PICKED, (), "Promoted to champion: it beats"),
        (PICKED, range(20, 30), "but on the others it has"),
        (BULK, (), "does not beat"),
        (range(20, 30), range(30, 39), "cannot decide"),
    ],
)
def test_held_out_readings_decide_where_the_test_split_cannot(
    few, champion_misreads, challenger_misreads, words
):
    """The two differ in their stored readings alone."""
    trained, run_id = TrainedModel.load(Path("keras")), read_json("registered.json")["run_id"]

    def facts(misread, skipped=0):
        known = [key for at in misread if (key := key_mark(name(at))) in trained.held_out]
        readings = {
            key: each.model_copy(update={"text": "1" if key in known[skipped:] else each.label})
            for key, each in trained.held_out.items()
        }
        return SampleFacts.of(trained).model_copy(update={"held_out": readings})

    with open_store() as client:
        facts(champion_misreads).log_to(run := Run(client, run_id, ""))
        ours = Contender(OnnxModel(Path("model.onnx")), facts(challenger_misreads, 1))
        scored = Evaluation.load(Path("report"))
        promotion = decide_promotion(
            Registry(run, "glyphline"), 2, ours, scored, Path("records"), RegisterSettings()
        )
    assert words in promotion.reason
    assert promotion.comparison.held_out == len(trained.held_out) - len(BULK)


@pytest.mark.parametrize(
    ("accuracy", "labels", "sent"), [(0.95, 100, False), (0.95, 500, True), (0.99, 500, False)]
)
def test_a_model_that_has_levelled_off_is_sent_to_ppocr(few, accuracy, labels, sent):
    manifest = Manifest.load(Path("records")).model_copy(update={"counts": {"train": labels}})
    paths = Paths(*map(Path, ("model.onnx", "report", "photos")))
    step = next_step(Standing(accuracy, 0, False), OnnxModel(paths.model).info, manifest, paths)
    assert ("PP-OCR" in step.advice) == sent


def test_weak_print_is_sent_to_ppocr_by_a_command_that_needs_no_commit(few, monkeypatch):
    info, paths = (
        OnnxModel(Path("model.onnx")).info,
        Paths(*map(Path, ("model.onnx", "report", "photos"))),
    )
    step = next_step(Standing(0.7, 0, False), info, Manifest.load(Path("records")), paths)
    make, enter, init, last = step.command.split(" && ")
    assert (make, enter, last) == ("mkdir with-ppocr", "cd with-ppocr", "dvc repro")
    Path("with-ppocr").mkdir()
    monkeypatch.chdir("with-ppocr")
    succeeds(init.removeprefix("glyphline "))
    assert "start_from: 'hf:" in Path("params.yaml").read_text()
