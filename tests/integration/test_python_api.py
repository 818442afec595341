import json
from pathlib import Path

import numpy as np
import pandas
import pytest
from PIL import Image
from support import labels_in, plain_records, read_json, render, splits_in, write

import glyphline

GREY = np.arange(80, dtype=np.uint8).reshape(8, 10)


@pytest.mark.parametrize(
    ("row", "feeding"),
    [
        ((GREY, "007", "ignored"), None),
        (["007", 3.5, GREY], ["text", "weight", "image"]),
        ((None, "007", GREY), {"image": 2, "text": 1}),
    ],
)
def test_a_feeding_map_says_which_column_is_which(row, feeding):
    (record,) = glyphline.convert(iter([row]), "out", feeding)
    assert (record.key, record.text) == ("00000000", "007")
    assert np.array_equal(record.pixels[..., 0], GREY)


def test_rows_take_any_kind_of_image_with_keys_and_splits():
    images = [render("1", seed) for seed in range(4)]
    images[0].save("0.png")
    images[1].save("1.png")
    forms = "0.png", Path("1.png").read_bytes(), images[2], np.asarray(images[3])
    rows = zip(forms, "ABCD", "wxyz", ("train", "valid", "test", "train"), strict=True)
    dataset = glyphline.convert(rows, "out", ["image", "text", "key", "split"], label_case="lower")
    assert labels_in("out") == dict(zip("wxyz", "abcd", strict=True))
    assert splits_in("out") == {"w": "train", "x": "val", "y": "test", "z": "train"}
    assert np.array_equal([dataset[key].pixels[..., 0] for key in "wxyz"], images)


@pytest.mark.parametrize(
    ("rows", "feeding", "error", "message"),
    [
        ([(GREY, "a")], "image,text", TypeError, "feeding must be None"),
        ([(GREY, "a")], {"image": "0", "text": 1}, TypeError, "whole number"),
        ([(GREY, "a")], ["image", "label"], glyphline.GlyphlineError, "which column is 'text'"),
        ([{"image": GREY}], None, TypeError, "row 0 must be a list or tuple"),
        ([(GREY, "a"), (GREY,)], None, glyphline.GlyphlineError, "Row 1 has 1 column"),
        ([(GREY, 7)], None, TypeError, "text must be a string"),
        ([(7, "a")], None, TypeError, "image must be a path"),
        ([(GREY / 255, "a")], None, TypeError, "uint8, not float64"),
        ([(GREY.ravel(), "a")], None, glyphline.GlyphlineError, r"shape must be .*not \[80\]"),
        ([], None, glyphline.GlyphlineError, "holds no samples"),
        (7, None, TypeError, "a path or rows"),
    ],
)
def test_bad_rows_are_refused(rows, feeding, error, message):
    with pytest.raises(error, match=message):
        glyphline.convert(rows, "out", feeding)
    assert not Path("out").exists()


def test_a_row_is_taken_as_it_is_when_it_comes():
    def rows():
        reused = np.zeros_like(GREY)
        for number in range(3):
            reused[:] = number
            yield reused, "a"
            Image.fromarray(reused + 10).save("a.png")
            with Image.open("a.png") as closed_later:
                yield closed_later, "b"

    records = sorted(glyphline.convert(rows(), "out"), key=lambda record: record.key)
    assert [record.pixels.max() for record in records] == [0, 10, 1, 11, 2, 12]


def test_a_data_frame_is_rows():
    render("1").save("a.png")
    frame = pandas.DataFrame({"label": ["007"], "file": ["a.png"]})
    assert [one.text for one in glyphline.convert(frame, "out", ["text", "image"])] == ["007"]
    with pytest.raises(glyphline.GlyphlineError, match="the image is missing: 007"):
        glyphline.convert(frame, "out")


def test_records_without_a_summary_open_whole():
    glyphline.convert([(GREY, "a")], "out")
    manifest = read_json("out/dataset.json")
    del manifest["summary"]
    write("out/dataset.json", json.dumps(manifest))
    assert [record.text for record in glyphline.Dataset("out")] == ["a"]


def test_a_path_takes_the_stages_parameters():
    render("1").save("a.png")
    file = write("labels.csv", "a.png,x,y")
    assert glyphline.convert(file, "out", columns={"text": 2})["a.png"].text == "y"
    with pytest.raises(glyphline.GlyphlineError, match=r"convert\.height: should be greater"):
        glyphline.convert(file, "out", height=0)
    with pytest.raises(TypeError, match="no parameter 'colour'"):
        glyphline.convert(file, "out", colour=True)


def test_a_dataset_holds_what_tensorflow_reads(project):
    expected = plain_records(project / "records", "val")
    dataset = glyphline.Dataset(project / "records", "val")
    assert [record.key for record in dataset] == list(expected)
    assert len(dataset) == dataset.counts["val"] == len(expected)
    for key, (text, pixels) in expected.items():
        assert dataset[key].text == text
        assert np.array_equal(dataset[key].pixels, pixels)
    some = list(expected)[5:1:-1]
    assert [record.key for record in glyphline.Dataset(project / "records", keys=some)] == some
    assert "nothing" not in dataset
    with pytest.raises(glyphline.GlyphlineError, match="no train record"):
        glyphline.Dataset(project / "records", "train", keys=some)


def test_a_seed_shuffles_a_whole_pass(project):
    dataset = glyphline.Dataset(project / "records", "val")

    def keys(seed):
        return [key for batch in dataset.batches(7, seed=seed) for key in batch.keys]

    assert keys(1) == keys(1) != keys(2)
    assert sorted(keys(1)) == sorted(keys(None))


def test_batches_come_padded_in_grey_or_colour_and_either_layout():
    wide, narrow = np.random.default_rng(0).integers(0, 256, (2, 8, 10, 3), np.uint8)
    rows = [(wide, "a"), (narrow[:, :6], "b")]
    dataset = glyphline.convert(rows, "out", color=True, val_fraction=0, test_fraction=0)
    (batch,) = dataset.batches(5)
    assert (batch.texts, batch.widths) == (["a", "b"], [10, 6])
    assert np.array_equal(batch.images, [wide, narrow[:, [0, 1, 2, 3, 4, 5, 5, 5, 5, 5]]])
    first = next(dataset.batches(1, channel_first=True))
    assert np.array_equal(first.images, [wide.transpose(2, 0, 1)])
    grey = next(dataset.batches(1, color=False, centred=True)).images
    assert (grey.shape, grey.dtype) == ((1, 8, 10, 1), np.float32)
    assert np.allclose(
        grey[0, ..., 0], np.asarray(Image.fromarray(wide).convert("L")) / 255 - 0.5, atol=1e-6
    )


def test_ten_crops_are_the_corners_and_centre_and_then_their_mirrors():
    crops = glyphline.ten_crops(GREY[:5], 0.5)  # a side of 2.5 rounds up
    assert crops.shape == (10, 3, 3)
    assert crops[:, 0, 0].tolist() == [0, 7, 20, 27, 13, 2, 9, 22, 29, 15]
    (batch,) = glyphline.convert([(GREY[:5], "a")], "out").batches(1, crops=0.5)
    assert batch.texts == ["a"] * 10
    assert np.array_equal(batch.images[..., 0], crops)
