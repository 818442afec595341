import copy
import csv
import dataclasses
import io
import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from support import (
    TRICKY_LABELS,
    activated,
    codes,
    glyphline,
    photographs,
    refused,
    render,
    run,
    succeeds,
    write,
)
from typer.testing import CliRunner

from glyphline import GlyphlineError, Reader, Reading
from glyphline.commands.main import app
from glyphline.core import threads
from glyphline.reading.views import View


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
    Path("new/photo.dng").touch()
    assert "new/photo.dng" in succeeds("predict model.onnx new").stderr


@pytest.mark.parametrize(
    ("metadata", "message"),
    [({}, "not a glyphline model"), ({"glyphline": '{"format_version": 5}'}, "Upgrade glyphline")],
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


def piped(content):
    return CliRunner().invoke(app, ["predict", "model.onnx", "-"], content, catch_exceptions=False)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "PPM"])
def test_standard_input_takes_an_image(model, kind):
    file = io.BytesIO()
    render("007", seed=9999).save(file, kind)
    assert piped(file.getvalue()).stdout.split("\t")[:2] == ["-", "007"]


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
    rows = [line.split("\t")[:2] for line in piped(content).stdout.splitlines()]
    assert rows == [["new/0.png", "0"], ["new/100.png", "100"]]


def test_between_nuls_a_line_end_is_part_of_the_name(model, images):
    Path("new/100.png").rename("new/a\nb.png")
    assert "\t100\t" in piped(b"new/a\nb.png\0new/0.png\0").stdout


@pytest.mark.parametrize(("content", "cause"), [(b"", "is empty"), (b"\1\2\3" * 9, "neither")])
def test_other_standard_input_is_refused(model, content, cause):
    done = piped(content)
    assert (done.exit_code, done.stdout) == (1, "")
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
        ("--top 10001", "from 1 to 10,000"),
        ("--beam-width 1000000000", "from 1 to 10,000"),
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


def test_all_rows_keeps_a_row_for_each_input_in_each_format(model, images):
    line = "predict model.onnx new/0.png gone.png new/007.png"
    assert len(glyphline(f"{line} --csv").stdout.splitlines()) == 3
    result = glyphline(f"{line} --csv --all-rows")
    rows = [(row["text"], row["error"][:7]) for row in csv.DictReader(io.StringIO(result.stdout))]
    assert (result.exit_code, rows) == (1, [("0", ""), ("", "No such"), ("007", "")])
    assert "error" in json.loads(glyphline(f"{line} --json --all-rows").stdout.splitlines()[1])
    assert glyphline(f"{line} --all-rows").stdout.splitlines()[1].startswith("gone.png\t\t\terror")


def test_a_spreadsheet_gets_numbers_as_text(model, images):
    output = succeeds("predict model.onnx new/007.png new/100.png --spreadsheet").stdout
    assert output.startswith("\ufeffpath,")
    assert [row["text"] for row in csv.DictReader(io.StringIO(output))] == ["'007", "100"]


def test_many_images_read_as_they_do_one_at_a_time(model, monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 4)
    names = photographs("new", codes(150, "0134578", 3))
    reader = Reader(model)
    expected = [reader.read(Path("new", name)) for name in names]

    def one_array_and_closed_files():
        array = np.zeros((32, 72), np.uint8)
        for at, name in enumerate(names):
            with Image.open(Path("new", name)) as image:
                array[:] = image if at % 2 else 0
                yield array if at % 2 else image

    assert reader.read_many(one_array_and_closed_files()) == expected
    rows = map(json.loads, succeeds("predict model.onnx new --json").stdout.splitlines())
    assert [Reading(row["text"], row["confidence"]) for row in rows] == expected


def test_characters_wait_until_asked_for_and_the_reading_is_still_plain_data(model, monkeypatch):
    reader, calls, real = Reader(model), [], View.characters
    monkeypatch.setattr(View, "characters", lambda *given: calls.append(1) or real(*given))
    reading = reader.read(render("007", 9999))
    assert (reading.text, calls) == ("007", [])
    assert (reading.characters is reading.characters, calls) == (True, [1])
    for copied in copy.copy, dataclasses.replace, lambda r: pickle.loads(pickle.dumps(r)):
        assert vars(copied(reader.read(render("007", 9999)))) == dataclasses.asdict(reading)
    assert "".join(character.text for character in vars(reading)["characters"]) == "007"


def test_one_changed_weight_is_noticed_unless_the_file_has_no_checksum(model, images):
    content = bytearray(model.read_bytes())
    content[len(content) // 2] ^= 1
    model.write_bytes(content)
    assert "does not match its checksum" in refused("predict model.onnx new")
    changed = onnx.load(model)
    del changed.metadata_props[1]
    onnx.save(changed, model)
    assert Reader(model).read("new/007.png").text == "007"


def test_download_gives_the_registered_file_and_replaces_no_other(project, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{project}/mlflow.db")
    for _ in range(2):
        succeeds("download models:/glyphline@champion --out got.onnx")
    assert Path("got.onnx").read_bytes() == (project / "model.onnx").read_bytes()
    write("mine.onnx", b"mine")
    assert "did not write it" in refused("download models:/glyphline/1 --out mine.onnx")
    assert "nothing" in refused("download models:/glyphline@nothing --out other.onnx")
    assert "not an address" in refused("download model.onnx")
    assert sorted(path.name for path in Path().iterdir()) == ["got.onnx", "mine.onnx"]


@pytest.mark.parametrize(
    "options", [{}, {"pattern": "[0-9]{3}", "top": 2}, {"words": ["007", "17"]}]
)
def test_a_pickled_reader_keeps_its_options_and_needs_no_file(model, options):
    reader = Reader(own := Path(shutil.copy(model, "own.onnx")), **options)
    expected = reader.read(render("007"))
    own.unlink()
    reading = pickle.loads(pickle.dumps(reader)).read(render("007"))
    assert (reading, reading.alternatives) == (expected, expected.alternatives)


IN_POOLS = """
import multiprocessing, sys, joblib, glyphline
reader = glyphline.Reader(sys.argv[1])
def inherited(image):
    return reader.read_many([image] * 3)[0]
if __name__ == "__main__":
    images = sys.argv[2:]
    here = reader.read_many(images)
    for method, read in ("fork", inherited), ("fork", reader.read), ("spawn", reader.read):
        with multiprocessing.get_context(method).Pool(2) as pool:
            assert pool.map(read, images) == here, method
    assert joblib.Parallel(2)(map(joblib.delayed(reader.read), images)) == here
    print(*(reading.text for reading in here))
"""


@pytest.mark.slow
def test_a_reader_works_after_a_fork_and_in_other_processes(model):
    for text in "007", "17":
        render(text, 9999).save(f"{text}.png")
    script = write("pools.py", IN_POOLS)
    assert run(sys.executable, script, model, "007.png", "17.png").stdout.split() == ["007", "17"]
