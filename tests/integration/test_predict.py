import csv
import io
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import TRICKY_LABELS, activated, glyphline, refused, render, succeeds, write

from glyphline import GlyphlineError, Reader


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
    [({}, "not a glyphline model"), ({"glyphline": '{"format_version": 4}'}, "Upgrade glyphline")],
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


def piped(content, *options):
    command = ["glyphline", "predict", "model.onnx", "-", *options]
    return subprocess.run(command, input=content, env=activated(), capture_output=True)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "PPM"])
def test_standard_input_takes_an_image(model, kind):
    file = io.BytesIO()
    render("007", seed=9999).save(file, kind)
    assert piped(file.getvalue()).stdout.split(b"\t")[:2] == [b"-", b"007"]


@pytest.mark.parametrize(
    "content",
    [
        b"new/0.png\nnew/100.png",
        b"new/0.png\0new/100.png\0",
        '"new/0.png"\r\n\r\n new/100.png \r\n'.encode("utf-16"),
    ],
    ids=["lines", "find -print0", "PowerShell"],
)
def test_standard_input_takes_paths(model, images, content):
    rows = [line.split("\t")[:2] for line in piped(content).stdout.decode().splitlines()]
    assert rows == [["new/0.png", "0"], ["new/100.png", "100"]]


def test_between_nuls_a_line_end_is_part_of_the_name(model, images):
    Path("new/100.png").rename("new/a\nb.png")
    assert b"\t100\t" in piped(b"new/a\nb.png\0new/0.png\0").stdout


@pytest.mark.parametrize(("content", "cause"), [(b"", b"is empty"), (b"\1\2\3" * 9, b"neither")])
def test_other_standard_input_is_refused(model, content, cause):
    done = piped(content)
    assert (done.returncode, done.stdout) == (1, b"")
    assert cause in done.stderr


@pytest.mark.parametrize("end", ["\n", "\0"])
def test_a_piped_path_is_answered_before_the_next_is_sent(model, images, end):
    command = ["glyphline", "predict", "model.onnx", "-", "--json"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=activated(), text=True, **pipes) as process:
        for text in TRICKY_LABELS:
            print(f"new/{text}.png", end=end, file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["text"] == text


def test_names_stay_text_in_csv_and_on_their_line(model, images):
    Path("new/007.png").rename("=1+1,\n.png")
    output = succeeds("predict model.onnx {} --csv", "=1+1,\n.png").stdout
    (row,) = csv.DictReader(io.StringIO(output))
    assert (row["path"], row["text"], row["fits"]) == ("'=1+1,\n.png", "007", "true")
    assert succeeds("predict model.onnx {}", "=1+1,\n.png").stdout.startswith("=1+1,\\n.png\t007")


def test_top_gives_the_same_ranking_in_each_format(model, images):
    line = "predict model.onnx new/100.png --top 3"
    ranked = json.loads(succeeds(f"{line} --json").stdout)["alternatives"]
    texts, confidences = ([one[key] for one in ranked] for key in ("text", "confidence"))
    assert (texts[0], len(set(texts))) == ("100", 3)
    assert confidences == sorted(confidences, reverse=True)
    assert sum(confidences) <= 1 + 1e-9
    assert [row.split("\t")[1] for row in succeeds(line).stdout.splitlines()] == texts
    rows = list(csv.DictReader(io.StringIO(succeeds(f"{line} --csv").stdout)))
    assert [(row["rank"], row["text"]) for row in rows] == list(zip("123", texts, strict=True))


def test_min_confidence_marks_a_reading_and_still_gives_it(model, images):
    render("").save("blank.png")
    rows = succeeds("predict model.onnx new/007.png blank.png --min-confidence 0.5").stdout
    sure, doubtful = (row.split("\t") for row in rows.splitlines())
    assert (sure[1], sure[3:], doubtful[3:]) == ("007", [], ["doubtful"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--json --csv", "either --json or --csv"),
        ("--top 0", "top must be"),
        ("--top 5 --beam-width 2", "beam width limits"),
        ("--min-confidence 90", "from 0 to 1"),
        ("--length 0", "length must be"),
        ("--words gone.txt", "gone.txt: No such file"),
    ],
)
def test_bad_options_are_refused(model, images, options, cause):
    assert cause in refused(f"predict model.onnx new {options}")


def test_a_folder_that_cannot_be_listed_is_reported(model, images, monkeypatch):
    write("new/locked/1.png", b"")
    real_scandir = os.scandir

    def scandir(path):  # permissions would not stop root
        if Path(path).name == "locked":
            raise PermissionError(13, "Permission denied", os.fspath(path))
        return real_scandir(path)

    monkeypatch.setattr(os, "scandir", scandir)
    result = glyphline("predict model.onnx new")
    assert (result.exit_code, len(result.stdout.splitlines())) == (1, len(TRICKY_LABELS))
    assert "new/locked: Permission denied" in result.stderr
