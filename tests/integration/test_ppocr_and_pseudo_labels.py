"""Tuning PP-OCR, learning from unlabelled images, and distilling."""

import html
import random
import shutil
from pathlib import Path

import onnx
import pytest
from PIL import ImageOps
from support import (
    commit_all,
    curves,
    labels_in,
    mlflow_client,
    only_run,
    read_csv,
    read_json,
    refused,
    released,
    render,
    repro,
    succeeds,
    weights_of,
    write,
)

import glyphline
from glyphline.model import imported
from glyphline.pipeline.train import train
from glyphline.pipeline.train.ppocr import beats
from glyphline.pipeline.train.run_logger import RunLogger
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.tracking.outbox import Call

pytestmark = pytest.mark.usefixtures("empty_store")

NEW = str.maketrans("7", "\ue000")  # to a symbol that no dictionary has


def texts(count, seed):
    rng = random.Random(seed)
    return ["".join(rng.choices("23577", k=rng.randint(3, 4))) for _ in range(count)]


def labelled(count=40, relabel=None, change=lambda image, _: image):
    rows = ["image,text"]
    for number, text in enumerate(texts(count, 0)):
        change(render(text, number), number).save(write(f"set/{number}.png", b""))
        rows.append(f"{number}.png,{text.translate(relabel or {})}")
    write("set/labels.csv", "\n".join(rows))


def unlabelled(count=30):
    truth = {f"u{number}.png": f"{text}2" for number, text in enumerate(texts(count, 1))}
    for number, (name, text) in enumerate(truth.items()):
        render(text, 900 + number).save(write(f"more/{name}", b""))
    ImageOps.expand(render(""), 20, 235).save("more/blank.png")
    return truth


def finished():
    succeeds("export keras --records records --out model.onnx -S export.check_images=4")
    succeeds("evaluate model.onnx --records records --out report")
    return glyphline.Reader("model.onnx"), html.unescape(Path("report/report.html").read_text())


def compared():
    return {each["name"]: each for each in read_json("keras/model.json")["compared"]}


def stopped_at(settings, monkeypatch, step):
    """Of the student, if there is one."""
    real = RunLogger.log_progress

    def stop(logger, state, *rest):
        if state.steps == step and not logger._is_teacher:
            raise KeyboardInterrupt
        real(logger, state, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(RunLogger, "log_progress", stop)
        with pytest.raises(KeyboardInterrupt):
            train.train(Path("records"), Path("keras"), settings)


@pytest.mark.slow
def test_ppocr_learns_a_symbol_that_it_lacks_and_is_the_start_of_the_next_training(ppocr):
    labelled(relabel=NEW)
    start = ppocr("v6_rec")
    succeeds("convert set --out records -S convert.val_fraction=0.2 -S train.start_from={}", start)
    line = "train records --out {} -S train.start_from={} -S train.steps={}"
    line += " -S train.batch_size=4 -S train.last_fit=false"
    said = succeeds(line, "keras", start, 70).stderr
    assert f"its dictionary lacks {'7'.translate(NEW)!r}" in said
    assert curves(".")["val_accuracy"][-1][1] == 1
    tags = only_run().data.tags
    assert tags["pretrained_origin"] == start.name
    assert "Apache-2.0" in tags["pretrained_licence"]
    assert len(tags["pretrained_sha256"]) == 64

    reader, page = finished()
    assert reader.read(render("5727", 999)).text == "5727".translate(NEW)
    scores = compared()
    assert scores["PP-OCR tuned"]["kept"]
    assert scores["PP-OCR as it comes"]["score"]["accuracy"] < 0.5
    assert all(name in page for name in scores)
    assert len(scores) == 3

    assert "cannot be exported to LiteRT" in refused(
        "export keras --records records --target litert"
    )

    shutil.rmtree("set")
    labelled(12, relabel=str.maketrans("7", "3"))
    succeeds("convert set --out records -S train.start_from=keras")
    assert "Name its folder" in refused(line, "next", "keras/recogniser.onnx", 2)
    succeeds(line + " -S train.learning_rate=1e-6", "next", "keras", 2)
    assert "not trained on" not in succeeds("export next --records records --out next.onnx").stderr
    assert "Apache-2.0" in succeeds("info next.onnx").stdout
    assert glyphline.Reader("next.onnx").read(render("5727", 999)).text == "5727".translate(NEW)
    assert read_json("next/model.json")["info"]["pretrained"]["origin"] == start.name
    write("keras/recogniser.onnx", "damaged")
    assert "recogniser.onnx is missing or damaged" in refused("export keras --records records")


def stand_in(activation="Relu (strokes)"):
    """A tiny recogniser, with records for it."""
    model = onnx.load(released("c5888c6", Path("released")) / "stand-in.onnx")
    (at,) = (at for at, node in enumerate(model.graph.node) if node.op_type == "Relu")
    model.graph.node[at].CopyFrom(onnx.parser.parse_node(f"active = {activation}"))
    onnx.save(model, "rec.onnx")
    labelled(24)
    succeeds("convert set --out records -S train.start_from=rec.onnx")


@pytest.mark.slow
def test_tuning_resumes_as_if_unbroken(monkeypatch):
    stand_in()
    settings = TrainSettings(start_from=Path("rec.onnx"), steps=20, checkpoint_seconds=0)
    stopped_at(settings, monkeypatch, 9)
    line = "train records --out {} -S train.start_from=rec.onnx -S train.steps=20"
    assert "Resuming from step 8" in succeeds(line, "keras").stderr
    succeeds(line, "unbroken")
    assert Path("keras/history.csv").read_text() == Path("unbroken/history.csv").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("activation", "cause"),
    [
        ("Softsign (strokes)", "cannot train its Softsign operation"),
        ('MaxPool <kernel_shape = [1, 2], auto_pad = "SAME_LOWER"> (strokes)', "reads differently"),
        ("Sigmoid (strokes)", "reads differently"),
    ],
)
def test_a_graph_that_tensorflow_cannot_follow_is_refused_before_training(
    activation, cause, monkeypatch
):
    monkeypatch.setitem(imported._OPERATIONS, "Sigmoid", imported._OPERATIONS["Relu"])
    stand_in(activation)
    said = refused("train records -S train.start_from=rec.onnx")
    assert cause in said
    assert "Training" not in said


@pytest.mark.slow
def test_the_masked_model_stays_where_tuning_cannot_beat_it_and_reads_both_ways_up(ppocr):
    labelled(24, change=lambda image, number: image.rotate(180 * (number % 3 == 0)))
    unlabelled(3)
    start = f"-S train.start_from={ppocr('v4_rec')}"
    succeeds(f"convert set --out records -S convert.unlabelled=more {start}")
    options = "-S train.steps=10 -S train.batch_size=8 -S train.mixed_precision=true"
    said = succeeds(f"train records --out keras {options} {start}").output
    assert "Keeping the masked model" in said
    assert "was then refitted" not in said
    assert "train.mixed_precision=true has no effect" in said
    assert [name for name, each in compared().items() if each["kept"]] == [
        "PP-OCR masked to the alphabet"
    ]
    reader, _ = finished()
    assert [reader.read(render("3757").rotate(turn)).text for turn in (0, 180)] == ["3757"] * 2


@pytest.mark.slow
def test_ppocr_teaches_a_small_network_through_dvc_which_notices_another_recogniser(ppocr):
    labelled(24)
    truth = unlabelled()
    shutil.copy(ppocr("v6_rec"), "rec.onnx")
    options = "-S convert.unlabelled=more -S train.start_from=rec.onnx -S train.distill=true"
    succeeds(f"init --source set {options} -S train.steps=20 -S train.batch_size=8")
    commit_all(".")
    assert repro(".")[0] == ["stamp", "convert", "train", "export", "evaluate", "register"]

    rows = read_csv("models/keras/model-labelled.csv")
    assert len(rows) > 25
    assert all(truth[r["key"]] == r["text"] and r["label_source"] == "model-labelled" for r in rows)
    assert only_run().data.params["data.model_labelled"] == str(len(rows))
    assert only_run().data.tags["pretrained_origin"] == "rec.onnx"
    assert not truth.keys() & labels_in("data/records").keys()
    assert Path("models/model.onnx").stat().st_size < 4e6
    assert glyphline.Reader("models/model.onnx").read(render("5327", 999)).text == "5327"
    teacher, student = read_json("models/keras/model.json")["compared"][-2:]
    assert (teacher["name"], student["name"]) == ("Teacher", "Student")
    assert teacher["megabytes"] > 3 * student["megabytes"]
    assert f"{teacher['milliseconds']:.1f} ms" in Path("report/report.html").read_text()

    write("rec.onnx", "another")
    with pytest.raises(AssertionError, match=r"(?s)Running stage 'train'.*not an ONNX file"):
        repro(".")


@pytest.mark.slow
def test_the_base_teaches_itself_and_its_student_resumes_while_refitting_without_it(monkeypatch):
    labelled(24)
    truth = unlabelled()
    succeeds("convert set --out records -S convert.unlabelled=more")
    with monkeypatch.context() as patch:  # the store is away throughout
        patch.setattr(Call, "send", lambda *_: Path("the store").read_bytes())
        stopped_at(
            TrainSettings(steps=12, batch_size=4, validations=2, checkpoint_seconds=0),
            monkeypatch,
            11,
        )
    shutil.rmtree("mlflow-unsent")  # which `kill -9` would never have written
    line = "train records -S train.steps=12 -S train.batch_size=4 -S train.validations=2 --out {}"
    said = succeeds(line, "keras").stderr
    run, client = only_run(), mlflow_client(".")
    assert run.data.params["teacher.steps"] == "12"
    assert client.list_artifacts(run.info.run_id, "teacher")
    steps = [point.step for point in client.get_metric_history(run.info.run_id, "teacher_val_loss")]
    assert len(set(steps)) == len(steps) > 0
    assert "Resuming from step" in said
    assert "the teacher's" not in said
    assert read_json("keras/model.json")["best_step"] == 9  # the last that held anything out
    assert {"teacher_val_accuracy", "val_accuracy"} <= only_run().data.metrics.keys()
    taught = {row["key"]: row["text"] for row in read_csv("keras/model-labelled.csv")}
    assert len(taught) > 20
    assert taught.items() <= truth.items()
    assert f"{len(taught)} more training images" in finished()[1]

    succeeds(line, "unbroken")
    assert weights_of("unbroken") == weights_of("keras")


def test_records_of_another_height_are_refused(ppocr):
    labelled(12)
    succeeds("convert set --out records")
    assert "PP-OCR reads images 48 high" in refused(
        "train records -S train.start_from={}", ppocr("v6_rec")
    )


@pytest.mark.parametrize(("gained", "lost", "wins"), [(1, 0, False), (2, 0, True), (6, 5, False)])
def test_tuning_must_gain_more_than_one_image(gained, lost, wins):
    right, wrong = [("a", "a")], [("a", "b")]
    ours, theirs = right * gained + wrong * lost, wrong * gained + right * lost
    assert beats(ours + right * 50, theirs + right * 50) == wins
