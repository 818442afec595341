"""Finding, reading and scoring text in whole photographs, with the model of `streets`."""

import base64
import csv
import io
import json
import pickle
import shutil
import sys
from pathlib import Path

import in_browser
import numpy as np
import onnx
import onnxruntime
import pandas
import pytest
from PIL import Image
from playwright.sync_api import expect
from streets import CAMERA, COLUMNS, Plate, jpeg, paste_plate, plates, street, write_labels
from support import (
    all_runs,
    ask,
    mlflow_client,
    read_csv,
    read_json,
    refused,
    started,
    succeeds,
    write,
)

from glyphline import Reader
from glyphline.images.boxes import Box
from glyphline.pipeline.export.export import save_onnx
from glyphline.reading.onnx_model import INT8_KEY, OnnxModel

pytestmark = pytest.mark.slow

MAIN, SECOND, THIRD = (
    Plate("40213"),
    Plate("77561", (100, 70), 8, 0.65),
    Plate("90834", (380, 250), -9),
)


@pytest.fixture(scope="module")
def file(streets):
    return streets / "models/model.onnx"


@pytest.fixture(scope="module")
def reader(file):
    return Reader(file)


def is_at(box, corners, pixels=6):
    return box is not None and np.abs(np.subtract(box, corners)).max() < pixels


def test_dvc_gives_a_file_that_serves_the_text_with_its_box(streets, file):
    assert read_json(streets, "models/registered.json")["promotion"]["alias"] == "champion"
    with started(f"serve {file}") as server:
        status, one = ask(f"{server.url}/read", jpeg(street(MAIN)))
        several = ask(f"{server.url}/read?all=true", jpeg(street(MAIN, SECOND)))[1]
        none = ask(f"{server.url}/read?all=true", jpeg(street()))[1]
    assert (status, one["text"], one["reason"], "all" in one) == (200, MAIN.text, None, False)
    assert is_at(one["box"], MAIN.corners)
    assert {each["text"] for each in several["all"]} == {MAIN.text, SECOND.text}
    assert several["text"] == MAIN.text
    assert (none["text"], none["box"], none["reason"], none["all"]) == ("", None, "no_text", [])


def test_tilted_plates_are_found_and_read_also_once_the_camera_has_shifted(reader):
    for shift in (0, 0), (-110, 60):
        new = [p._replace(centre=tuple(np.add(p.centre, shift))) for p in plates(20, seed=1)]
        readings = reader.read_many([street(p, seed=at, shift=shift) for at, p in enumerate(new)])
        pairs = list(zip(readings, new, strict=True))
        assert all(is_at(reading.box, plate.corners, 8) for reading, plate in pairs)
        assert sum(r.text == plate.text and not r.doubtful for r, plate in pairs) >= 18


def test_the_sign_and_the_time_stamp_are_passed_over(reader):
    for seed in range(5):
        reading = reader.read(street(seed=seed))
        assert (reading.text, reading.confidence, reading.box) == ("", 0, None)
        assert (reading.doubtful, reading.reason) == (True, "no_text")
    # Not even in the shape of a crop is it read as one line.
    assert reader.read(street().crop((0, 0, 480, 146))).text == ""


def test_every_plate_is_given_though_second_plates_had_no_label(reader):
    readings = reader.read_all(street(MAIN, SECOND, THIRD))
    assert sorted(each.text for each in readings) == [MAIN.text, SECOND.text, THIRD.text]
    assert not any(each.doubtful for each in readings)
    assert readings == sorted(readings, key=lambda each: -each.confidence)
    assert pickle.loads(pickle.dumps(readings[0])).box == readings[0].box


def test_of_several_plates_the_largest_is_read(reader):
    assert reader.read(street(MAIN, SECOND)).text == MAIN.text
    assert (
        reader.read(street(MAIN._replace(zoom=0.6), SECOND._replace(zoom=0.9))).text == SECOND.text
    )


def test_small_text_in_48_megapixels_is_read_where_it_is_shown(reader):
    shown, plate = street().resize((8000, 6000)), Plate("58126", (5200, 3900), 10, 1.6)
    paste_plate(shown, plate)
    reading = reader.read(jpeg(shown.transpose(Image.Transpose.ROTATE_90), orientation=6))
    assert reading.text == plate.text
    assert is_at(reading.box, plate.corners, 14)


@pytest.mark.parametrize(
    "kept", [(0, 0, 268, 320), (0, 0, 260, 320), (214, 0, 480, 320), (0, 0, 480, 178)]
)
def test_a_text_that_runs_off_the_edge_is_doubtful(reader, kept):
    reading = reader.read(street(MAIN).crop(kept))
    assert (reading.doubtful, reading.reason) == (True, "cut_off")
    assert reading.confidence <= 0.5


def test_a_crop_is_still_read_and_a_box_overrules_the_locator(reader):
    photograph = street(MAIN, SECOND)
    crop = reader.read(Box.of(MAIN.corners).cut_from(photograph))
    assert (crop.text, crop.doubtful) == (MAIN.text, False)
    for plate in MAIN, SECOND:
        given = reader.read(photograph, plate.corners.tolist())
        assert (given.text, given.box) == (plate.text, None)


def test_a_model_of_turned_texts_reads_a_rectangle_whichever_way_its_text_lies(file, monkeypatch):
    locator = (reader := Reader(file))._model.locator
    monkeypatch.setattr(locator, "info", locator.info.model_copy(update={"turned": True}))
    monkeypatch.setattr(
        reader._model, "info", reader._info.model_copy(update={"locator": locator.info})
    )
    for degrees in 12, 90:
        plate = MAIN._replace(degrees=degrees)
        rectangle = [*plate.corners.min(0), *plate.corners.max(0)]
        assert reader.read(street(plate), rectangle).text == plate.text


def test_predict_prints_each_box(file):
    write("two.jpg", jpeg(street(MAIN, SECOND)))
    write("none.jpg", jpeg(street()))
    line = f"predict {file} two.jpg none.jpg"
    rows = list(csv.DictReader(io.StringIO(succeeds(f"{line} --all --csv").stdout)))
    assert [row["path"] for row in rows] == ["two.jpg", "two.jpg", "none.jpg"]
    assert list(rows[0])[-9:] == ["reason", *COLUMNS[2:]]
    (main,) = (row for row in rows if row["text"] == MAIN.text)
    assert is_at([int(main[name]) for name in COLUMNS[2:]], MAIN.corners.ravel())
    assert (rows[2]["text"], rows[2]["reason"], rows[2]["x1"]) == ("", "no_text", "")
    assert len(json.loads(succeeds(f"{line} --all --json").stdout.splitlines()[0])["all"]) == 2
    _, text, _, _, box = succeeds(line).stdout.splitlines()[0].split("\t")
    assert succeeds(f"predict {file} two.jpg --box {box}").stdout.split("\t")[1] == text


def test_drawing_replaces_only_its_own_pictures_and_never_reads_them(file):
    for name in "in/car.jpg", "in/more/car.jpg":
        write(name, jpeg(street(MAIN)))
    own = write("in/drawn/car.jpg", jpeg(street()))
    for _ in range(2):
        assert len(succeeds(f"predict {file} in --draw in/drawn").stdout.splitlines()) == 3
    assert own.read_bytes() == jpeg(street())
    pictures = sorted(set(Path("in/drawn").iterdir()) - {own})
    assert [path.name for path in pictures] == ["car-2.jpg", "car-3.jpg", "car-4.jpg"]
    assert not any(CAMERA.encode() in path.read_bytes() for path in pictures)
    left, top = MAIN.corners[0].round()
    on_the_edge = (Image.open(p).crop((left + 20, top - 5, left + 80, top + 5)) for p in pictures)
    greens = [
        (np.abs(np.asarray(each, int) - (46, 230, 107)).max(2) < 50).any() for each in on_the_edge
    ]
    assert sum(greens) == 2
    assert "is a file" in refused(f"predict {file} in --draw in/car.jpg")


def test_the_servers_page_draws_the_boxes(file, page):
    with started(f"serve {file}") as server:
        page.goto(server.url)
        page.wait_for_selector("#drop:visible")
        page.set_input_files("#files", write("two.jpg", jpeg(street(MAIN, SECOND))))
        expect(page.locator("#readings .text")).to_have_count(2, timeout=30_000)
    green = """canvas => {
      const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
      return data.filter((red, at) => at % 4 == 0 && red == 46 && data[at + 1] == 230).length;
    }"""
    assert page.locator("#readings canvas").evaluate(green) > 1000


def test_the_registered_model_gives_the_box(streets, monkeypatch):
    from glyphline.tracking import mlflow

    (stored,) = (streets / "mlruns").rglob("MLmodel")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    model = mlflow.pyfunc.load_model(str(stored.parent))
    files = [base64.b64encode(jpeg(each)).decode() for each in (street(MAIN), street())]
    rows = model.predict(frame := pandas.DataFrame({"image": files})).to_dict("records")
    assert [row["text"] for row in rows] == [MAIN.text, ""]
    assert is_at(rows[0]["box"], MAIN.corners)
    assert [len(each) for each in model.predict(frame, {"all": True})["all"]] == [1, 0]


def test_other_programs_still_feed_crops_to_the_file(file):
    session = onnxruntime.InferenceSession(file)
    names = [each.name for each in (*session.get_inputs(), *session.get_outputs())]
    assert names == ["image", "log_probs"]
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["glyphline"])["format_version"] == 4
    locator = onnxruntime.InferenceSession(base64.b64decode(metadata["glyphline_locator"]))
    (cells,) = locator.run(["cells"], {"image": np.asarray(street(MAIN))[None]})
    assert cells.shape == (1, 40, 60, 10)
    row, column = np.unravel_index(cells[0, ..., 0].argmax(), (40, 60))
    assert is_at(8 * np.add([column, row], 0.5) + 32 * cells[0, row, column, 1:3], MAIN.centre, 10)


def test_nothing_that_is_stored_or_logged_has_the_cameras_metadata(streets):
    folders = "data/records", "models", "report", "mlruns"
    files = [path for name in folders for path in (streets / name).rglob("*") if path.is_file()]
    assert CAMERA.encode() in (streets / "photos/0.jpg").read_bytes()
    assert not [path for path in files if CAMERA.encode() in path.read_bytes()]


def test_the_run_has_the_locators_curves_and_pictures(streets):
    (run,) = all_runs(client := mlflow_client(streets))
    steps = [point.step for point in client.get_metric_history(run.info.run_id, "locator_val_loss")]
    assert len(steps) == len(set(steps)) >= 4
    assert {"locator_val_box_error", "test_not_found", "test_true_box_accuracy"} < set(
        run.data.metrics
    )
    pictures = {each.path for each in client.list_artifacts(run.info.run_id, "locator")}
    assert pictures == {"locator/boxes.png", "locator/windows.png"}


def test_the_report_tells_the_kinds_of_error_apart(file):
    elsewhere = Plate("11111", (100, 220)).corners.ravel()
    cases = {
        "right": (street(MAIN), MAIN.text, MAIN.corners.ravel()),
        "misread": (street(MAIN, seed=1), "40218", MAIN.corners.ravel() + 1),
        "wrong place": (street(THIRD), "11111", elsewhere),
        "not found": (street(), "22222", elsewhere + 20),
        "no box": (street(SECOND), SECOND.text, [""] * 8),
    }
    rows = [[write(f"new/{name}.jpg", jpeg(c[0])).name, c[1], *c[2]] for name, c in cases.items()]
    write("new/both.jpg", jpeg(street(SECOND, THIRD, seed=2)))
    rows += [["both.jpg", plate.text, *plate.corners.ravel()] for plate in (SECOND, THIRD)]
    write_labels("new", rows)
    said = succeeds(f"evaluate {file} --source new --out report").stdout
    assert "1 not found, 1 in the wrong place and 1 misread" in said
    lines = map(json.loads, Path("report/readings.jsonl").read_text().splitlines())
    found = {line["key"].replace(".jpg", ""): line for line in lines}
    right = dict.fromkeys(("no box", "both", "both#2"), "right")
    assert {key: line["outcome"] for key, line in found.items()} == {n: n for n in cases} | right
    assert is_at(found["wrong place"]["box"], THIRD.corners)
    metrics = read_json("report/metrics.json")
    assert (metrics["accuracy"], metrics["true_box_accuracy"]) == pytest.approx((4 / 7, 3 / 6))
    assert Path("report/report.html").read_text().count("data:image/jpeg") == 3
    succeeds(f"evaluate {file} --source new --out report")  # it knows those files again


def test_photographs_without_any_box_are_scored_by_their_texts(file):
    rows = [
        [write(f"new/{at}.jpg", jpeg(street(p))).name, p.text] for at, p in enumerate(plates(10, 3))
    ]
    write_labels("new", rows, COLUMNS[:2])
    done = succeeds(f"evaluate {file} --source new --out report")
    assert (metrics := read_json("report/metrics.json"))["accuracy"] >= 0.9
    assert "true_box_accuracy" not in metrics
    assert "may not be the images' text" not in done.stderr
    assert sum(row["text"] == row["reading"] for row in read_csv("report/suspects.csv")) >= 9


def variant(file, name, finds, blind=False):
    """The model without its locator, or with a reader that never gives a 0 or a 1."""
    model, info = onnx.load(file), OnnxModel(file).info
    model.doc_string = name
    if blind:
        last = [node for node in model.graph.node if node.op_type == "Conv"][-1]
        (bias,) = (one for one in model.graph.initializer if one.name in last.input[2:])
        values = onnx.numpy_helper.to_array(bias).copy()
        values[1:3] = -100
        bias.CopyFrom(onnx.numpy_helper.from_array(values, bias.name))
    kept = {each.key: each.value for each in model.metadata_props if each.key != INT8_KEY}
    onnx.helper.set_model_props(model, kept)
    save_onnx(model, info if finds else info.model_copy(update={"locator": None}), Path(name))
    return name


def test_a_locator_wins_promotion_but_not_with_a_worse_reader(streets, file, empty_store):
    def decision(model):
        succeeds(f"evaluate {model} --records {streets}/data/records --out report")
        succeeds(f"register {model} --out receipt.json -S register.significance=1")
        return read_json("receipt.json")["promotion"]

    assert decision(variant(file, "crops.onnx", finds=False))["alias"] == "champion"
    assert (
        "in the true boxes it reads worse"
        in decision(variant(file, "worse.onnx", True, True))["reason"]
    )
    won = decision(shutil.copy(file, "finds.onnx"))
    assert (won["alias"], won["comparison"]["champion"]["accuracy"]) == ("champion", 0)
    assert "it has no locator" in decision(variant(file, "again.onnx", finds=False))["reason"]


def test_pick_reads_the_located_text_and_keeps_a_photograph_without_one(file):
    write("new/none.jpg", jpeg(street()))
    for plate in MAIN, SECOND:
        write(f"new/{plate.text}.jpg", jpeg(street(plate)))
    rows = list(csv.reader(io.StringIO(succeeds(f"pick {file} new --count 3").stdout)))[1:]
    assert {Path(row[0]).stem for row in rows} == {"none", MAIN.text, SECOND.text}
    assert sum(Path(row[0]).stem in row[1:] for row in rows) == 2


def exporting(streets, target):
    line = f"export {streets}/models/keras --records {streets}/data/records --target {target}"
    return f"{line} -S export.check_images=4"


def test_int8_keeps_the_locator_and_litert_says_why_it_cannot(streets):
    succeeds(exporting(streets, "int8"))
    reading = Reader("models/model-int8.onnx").read(street(MAIN))
    assert (reading.text, is_at(reading.box, MAIN.corners)) == (MAIN.text, True)
    assert "A model with a locator cannot" in refused(exporting(streets, "litert"))


def test_the_browser_finds_what_python_does(streets, reader, page):
    if not in_browser.NODE_MODULES.exists():
        pytest.skip("npm has not installed onnxruntime-web")
    succeeds(exporting(streets, "browser"))
    images = [street(plate, seed=at) for at, plate in enumerate(plates(8, seed=2))]
    images += [street(), street(MAIN).crop((0, 0, 268, 320)), street(MAIN).resize((1440, 960))]
    images += [Box.of(MAIN.corners).cut_from(street(MAIN)), street(MAIN._replace(zoom=0.3))]
    files = list(map(jpeg, images))
    with in_browser.opened(page, Path("models/browser")):
        theirs, _ = in_browser.read_all(page, files)
        page.set_input_files("#files", write("two.jpg", jpeg(street(MAIN, SECOND))))
        expect(page.locator("#readings .text")).to_have_count(2, timeout=30_000)
    for read, ours in zip(theirs, reader.read_many(files), strict=True):
        assert (read["text"], read["reason"]) == (ours.text, ours.reason)
        assert read["box"] == ours.box or is_at(read["box"], ours.box, 1)
        assert read["confidence"] == pytest.approx(ours.confidence, abs=0.1)
