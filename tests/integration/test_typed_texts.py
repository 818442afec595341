"""Whole photographs whose texts are typed, with few boxes or none."""

import contextlib
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from playwright.sync_api import expect
from streets import COLUMNS, Plate, is_on, jpeg, plates, street, write_labels, write_typed
from support import (
    all_runs,
    built_once,
    glyphline,
    mlflow_client,
    read_csv,
    read_json,
    refused,
    repro,
    set_params,
    splits_in,
    started,
    succeeds,
    write,
)

from glyphline import GlyphlineError, Reader
from glyphline.core.quiet_tensorflow import keras
from glyphline.images.boxes import part_of
from glyphline.model.base import LOCATOR_FILE, base_locator, load_weights
from glyphline.pipeline.train.boxes import finding
from glyphline.pipeline.train.boxes.found import Found, with_boxes
from glyphline.pipeline.train.locator import training
from glyphline.pipeline.train.locator.model import LocatorModel
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.records.manifest import Manifest
from glyphline.records.photographs import read_photographs
from glyphline.records.shards import read_records

pytestmark = pytest.mark.slow

SHOWN, WRONG, SECOND = plates(40, 0), "ZZXWZ", Plate("77561", (100, 70))
BRIEF = "-S train.batch_size=8 -S train.must_learn=false -S train.validations=1"


@pytest.fixture(autouse=True)
def _with_fewer_rendered_scenes(monkeypatch):
    monkeypatch.setattr(training, "_DISTRACTORS", 2)


@pytest.fixture(scope="module")
def typed(tmp_path_factory):
    """After `dvc repro`. Photograph 0 has a wrong label, 1 has two texts, and one has none."""
    return built_once(tmp_path_factory, "typed", _run_on_typed_texts)[0]


def _run_on_typed_texts(folder):
    photos = write_typed(folder / "photos", SHOWN)
    write(photos / "1.jpg", jpeg(street(SHOWN[1], SECOND)))
    write(photos / "empty.jpg", jpeg(street()))
    rows = [[f"{at}.jpg", plate.text, "train" * (at < 2), ""] for at, plate in enumerate(SHOWN)]
    rows += [["1.jpg", SECOND.text, "train", ""], ["empty.jpg", "", "", "no_text"]]
    rows[0][1] = WRONG
    write_labels(photos, rows, ["image", "text", "split", "label_source"])
    with contextlib.chdir(folder):
        succeeds("init --source photos -S convert.test_fraction=0.2")
    set_params(
        folder, train={"steps": 60, "batch_size": 16, "validations": 2, "locator_steps": 150}
    )
    repro(folder)


def boxes_in(folder):
    rows = read_csv(folder, "boxes.csv")
    cells = {row["key"]: [row[name] for name in COLUMNS[2:]] for row in rows}
    boxes = {key: np.array(c, float).reshape(4, 2) if c[0] else None for key, c in cells.items()}
    return {row["key"]: (row["origin"], boxes[row["key"]]) for row in rows}


def finder(**settings):
    manifest = Manifest.load(Path("records"))
    return finding.BoxFinder(Path("records"), manifest, TrainSettings(**settings), None)


def test_typed_texts_alone_give_a_model_that_finds_and_reads(typed):
    reader, new = Reader(typed / "models/model.onnx"), plates(10, 99)
    readings = [reader.read(street(plate, seed=99, shift=(25, -12))) for plate in new]
    assert all(is_on(reading.box, plate) for reading, plate in zip(readings, new, strict=True))
    assert (
        sum(reading.text == plate.text for reading, plate in zip(readings, new, strict=True)) >= 9
    )
    assert reader.read(street(seed=5)).doubtful
    metrics = read_json(typed, "report/metrics.json")
    assert (metrics["accuracy"] >= 0.8, "true_box_accuracy" in metrics) == (True, False)


def test_the_boxes_are_marked_as_model_made_and_none_is_for_a_test_photograph(typed):
    boxes, splits = boxes_in(typed / "models/keras"), splits_in(typed / "data/records")
    assert boxes.keys() == {key for key, split in splits.items() if split != "test"}
    assert boxes.pop("0.jpg") == ("not found", None)
    assert {origin for origin, _ in boxes.values()} == {"model-made"}
    assert is_on(boxes.pop("1.jpg#2")[1], SECOND)
    assert all(is_on(box, SHOWN[int(key[:-4])]) for key, (_, box) in boxes.items())
    assert not list((typed / "models").glob("*.checkpoints"))


def test_the_run_and_the_report_show_the_boxes_and_suspect_what_was_not_found(typed, page):
    client = mlflow_client(typed)
    (run,) = all_runs(client)
    assert run.data.params["boxes.not_found"] == "1"
    files = {each.path for each in client.list_artifacts(run.info.run_id, "boxes")}
    assert files == {"boxes/boxes.csv", "boxes/boxes.png"}
    first = read_csv(typed, "report/suspects.csv")[0]
    assert (first["key"], first["reason"]) == ("0.jpg", "not found")
    assert first["reading"].lstrip("'") == SHOWN[0].text
    page.goto((typed / "report/report.html").as_uri())
    expect(page.locator("#boxes td")).to_have_text([WRONG, "0.jpg"])
    assert page.locator("#boxes img").evaluate("image => image.naturalWidth") > 1000
    expect(page.locator("#suspects figure").first).to_contain_text("not found in training")


def test_a_review_shows_the_located_text_and_its_correction_applies(typed, page):
    with started(f"label {typed}/photos --review {typed}/report --out fixes.csv") as server:
        page.goto(server.address)
        expect(page.locator("#name")).to_have_text("0.jpg")
        points = page.get_attribute("#overlay .found", "points").replace(",", " ").split()
        assert is_on(np.array(points, float).reshape(4, 2), SHOWN[0])
        expect(page.locator("#enlarged")).to_be_visible()
        page.keyboard.press("Shift+Enter")
        expect(page.locator("#count")).to_contain_text("1 of")
    assert read_csv("fixes.csv")[0]["text"].lstrip("'") == SHOWN[0].text
    shutil.copy(typed / "report/suspects.csv", "copied.csv")
    succeeds(f"convert {typed}/photos --out records -S convert.corrections=copied.csv")


def test_the_page_shows_the_models_box_but_saves_it_only_once_it_is_corrected(typed, page):
    for name in "ab":
        write(f"new/{name}.jpg", jpeg(street(plate := Plate("40213"))))
    Path(".git").mkdir()
    with started(f"label new --model {typed}/models/model.onnx") as server:
        page.goto(server.address)
        expect(page.locator("#text")).to_have_value(plate.text)
        expect(page.locator("#enlarged")).to_be_visible()
        page.keyboard.press("Enter")
        expect(page.locator("#count")).to_have_text("1 of 2 done")
        page.wait_for_timeout(600)
        page.hover("#overlay .first")
        page.mouse.down()
        frame = page.locator("#frame").bounding_box()
        page.mouse.move(
            frame["x"] + frame["width"] * 180 / 480, frame["y"] + frame["height"] * 150 / 320
        )
        page.mouse.up()
        page.keyboard.press("Enter")
        expect(page.locator("#count")).to_have_text("2 of 2 done")
    first, second = read_csv("new/labels.csv")
    assert (first["text"], first.get("x1") or "") == (plate.text, "")
    corners = np.array([second[name] for name in COLUMNS[2:]], float).reshape(4, 2)
    assert (corners[0].tolist(), is_on(corners, plate)) == ([180, 150], True)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda plate, at: [plate], None),
        (lambda plate, at: [plate] * (at % 2), "The text is found less often"),
        (lambda plate, at: [plate._replace(centre=(110, 170))], "their text further left"),
    ],
    ids=["as before", "found less often", "elsewhere"],
)
def test_drift_notices_where_and_how_often_the_text_is_found(typed, change, said):
    for at, plate in enumerate(plates(40, 7)):
        write(f"new/{at}.jpg", jpeg(street(*change(plate, at), seed=100 + at)))
    result = glyphline(f"drift {typed}/models/model.onnx new --page drift.html")
    assert result.exit_code == 3 * bool(said), result.stdout
    assert (said or "No drift") in result.stdout
    assert result.stdout.count("The ") <= 1


def test_pick_values_photographs_in_which_nothing_is_found_up_to_a_share(typed):
    for at, plate in enumerate(plates(12, 7)):
        write(f"new/plate-{at}.jpg", jpeg(street(plate, seed=at)))
        write(
            f"new/none-{at}.jpg", jpeg(street(seed=at, shift=(37 * at - 200, 61 * (at % 4) - 90)))
        )
    Path(".git").mkdir()
    rows = succeeds(f"pick {typed}/models/model.onnx new --count 9").stdout.splitlines()[1:]
    assert "none-" in rows[0]
    assert sum(row.split(",")[1] == "" for row in rows) == 3


def test_unlabelled_photographs_are_located_and_pseudo_labelled(typed, empty_store):
    new = plates(6, 7)
    for at, plate in enumerate(new):
        write(f"more/{at}.jpg", jpeg(street(plate, seed=50 + at)))
    write("more/empty.jpg", jpeg(street(seed=60)))
    write_typed("photos", SHOWN[:20], 20)
    start = f"-S train.start_from={typed}/models/keras"
    succeeds("convert photos --out records")
    held_out = next(key for key, split in splits_in("records").items() if split == "test")
    Image.open(f"photos/{held_out}").save("more/copy.jpg", quality=70)
    succeeds(f"convert photos --out records -S convert.unlabelled=more {start}")
    succeeds(f"train records --out keras {BRIEF} {start} -S train.steps=4 -S train.locator_steps=4")
    labels = {row["key"]: row["text"].lstrip("'") for row in read_csv("keras/model-labelled.csv")}
    assert len(labels) >= 4
    assert labels.items() <= {f"{at}.jpg": plate.text for at, plate in enumerate(new)}.items()


def test_mixed_rows_are_used_under_one_convention(empty_store):
    write_typed("photos", SHOWN[:24], 12)
    rows = [list(row.values()) for row in read_csv("photos/labels.csv")]
    for row, plate in zip(rows[:12], SHOWN, strict=False):  # as round a plate with its slogans
        row[2:] = part_of(plate.corners, -0.1, -0.7, 1.1, 1.7).ravel().round(1)
    write_labels("photos", rows)
    succeeds("convert photos --out records")
    succeeds(f"train records --out keras {BRIEF} -S train.steps=4 -S train.locator_steps=20")
    boxes = {int(key[:-4]): made for key, made in boxes_in("keras").items()}
    assert {(at < 12, origin) for at, (origin, _) in boxes.items()} == {
        *((True, "tightened"), (False, "model-made"))
    }
    assert all(is_on(box, SHOWN[at]) for at, (_, box) in boxes.items())


@pytest.mark.parametrize("slogans", [True, False])
def test_boxes_on_every_row_are_tightened_only_if_they_hold_other_lines(slogans):
    rows = []
    for at, plate in enumerate(SHOWN[:10]):
        pen = ImageDraw.Draw(image := street(seed=at))
        pen.rectangle((170, 120, 310, 200), "white")
        pen.text((240, 160), plate.text, "black", ImageFont.load_default(40), "mm")
        for y in (129, 191) * slogans:
            pen.text((240, y), "The Open Road", "navy", ImageFont.load_default(16), "mm")
        write(f"photos/{at}.jpg", jpeg(image))
        rows.append([f"{at}.jpg", plate.text, 170, 120, 310, 200])
    write_labels("photos", rows, ["image", "text", "left", "top", "right", "bottom"])
    succeeds("convert photos --out records")
    heights = [np.ptp(text.box[:, 1]) for text in finder()._spotted().boxes.values()]
    assert (bool(heights), max(heights, default=0) < 55) == (slogans, True)


def test_an_unknown_script_stops_early_and_ten_boxes_are_enough_to_go_on(empty_store):
    shown = plates(40, 0, symbols="აბგდევზთ")
    succeeds(f"convert {write_typed('photos', shown)} --out records")
    assert "`glyphline label photos --boxes`" in refused("train records --out keras")
    assert not all_runs(mlflow_client("."))
    succeeds(f"convert {write_typed('photos', shown, 10)} --out records")
    succeeds(f"train records --out keras {BRIEF} -S train.steps=200 -S train.locator_steps=120")
    boxes = {int(key[:-4]): box for key, (_, box) in boxes_in("keras").items()}
    assert min(boxes) >= 10
    assert sum(is_on(box, shown[at]) for at, box in boxes.items()) >= 0.9 * len(boxes)
    succeeds("export keras --records records --out model.onnx")
    reader, new = Reader("model.onnx"), plates(10, 99, symbols="აბგდევზთ")
    assert sum(reader.read(street(plate, seed=99)).text == plate.text for plate in new) >= 7


def test_plates_of_two_rows_are_found_and_laid_side_by_side():
    rows = []
    for at, plate in enumerate(SHOWN[:10]):
        pen, font = ImageDraw.Draw(image := street(seed=at)), ImageFont.load_default(36)
        pen.rectangle((180, 120, 300, 210), "white")
        pen.text((240, 146), upper := f"K{at + 10}B", "black", font, "mm")
        pen.text((240, 184), plate.text, "black", font, "mm")
        write(f"photos/{at}.jpg", jpeg(image))
        rows.append([f"{at}.jpg", f"{upper} {plate.text}"])
    write_labels("photos", rows, COLUMNS[:2])
    assert "two rows of text" in succeeds("convert photos --out records").stderr
    found = finder()._spotted()
    with with_boxes(Path("records"), Manifest.load(Path("records")), found) as manifest:
        lines = list(read_records(manifest.checked_shards(Path("records"), "train")))
    assert len(lines) >= Manifest.load(Path("records")).counts["train"] - 1
    assert all(line.pixels.shape[1] > 4 * len(line.pixels) for line in lines)


def test_ppocr_finds_texts_that_the_base_cannot_spell(ppocr):
    for at in range(6):
        pen = ImageDraw.Draw(image := street(seed=at))
        pen.rectangle((150, 130, 330, 190), "white")
        pen.text(
            (240, 160),
            "αβπλδθ"[at:] + "αβπλδθ"[:at],
            "black",
            ImageFont.truetype("DejaVuSans.ttf", 38),
            "mm",
        )
        write(f"photos/{at}.jpg", jpeg(image))
    write_labels(
        "photos", [[f"{at}.jpg", "αβπλδθ"[at:] + "αβπλδθ"[:at]] for at in range(6)], COLUMNS[:2]
    )
    start = ppocr("PP-OCRv6_rec_small")
    succeeds(f"convert photos --out records -S train.start_from={start}")
    boxes = finder(start_from=start)._spotted().boxes
    assert len(boxes) >= 4
    assert all(np.allclose(text.box.mean(0), (240, 160), atol=10) for text in boxes.values())
    with pytest.raises(GlyphlineError, match="too few to learn from"):
        finder()._spotted()


def test_no_label_chooses_the_crop_of_a_validation_or_test_text():
    succeeds(f"convert {write_typed('photos', SHOWN[:20])} --out records")
    stored, records = Manifest.load(Path("records")), Path("records")
    each = read_photographs(stored.photographs.checked_shards(records, "val"))
    texts = [text for photograph in each for text in photograph.texts]
    boxes = {text.key: text.at(SHOWN[int(text.key[:-4])].corners, "model") for text in texts}
    sign = dict.fromkeys(boxes, ((330, 16), (455, 16), (455, 50), (330, 50)))
    found = Found(boxes=boxes, held_out=sign, spotted=[], is_final=True)
    with with_boxes(records, stored, found) as manifest:
        crops = list(read_records(manifest.checked_shards(records, "val")))
        assert (manifest.counts["train"], manifest.counts["test"]) == (0, stored.counts["test"])
    assert len(crops) == len(texts)
    assert all(np.median(crop.pixels) > 245 for crop in crops)


def test_a_stopped_training_does_not_search_again(empty_store, monkeypatch):
    succeeds(f"convert {write_typed('photos', SHOWN[:12])} --out records")
    line = f"train records --out keras {BRIEF} -S train.steps=2 -S train.locator_steps=2"
    monkeypatch.setattr(finding.spotters, "trained", lambda *_: signal.raise_signal(signal.SIGINT))
    assert "Looking for" in (first := glyphline(line)).stderr
    assert "Looking for" not in (second := glyphline(line)).stderr
    assert (first.exit_code, second.exit_code) == (130, 130)
    assert "Resuming with the boxes" in second.stderr


def test_the_locator_in_numpy_is_the_one_in_keras():
    pixels = np.asarray(street(SHOWN[0]))[64:224, 128:352]
    expected = LocatorModel(load_weights(LOCATOR_FILE)).network()(pixels[None], training=False)
    np.testing.assert_allclose(
        base_locator()._run(pixels), keras.ops.convert_to_numpy(expected)[0], atol=1e-3
    )
