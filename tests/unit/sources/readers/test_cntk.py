import base64
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import image_folder, labels_in, plain_records, refused, succeeds, write, zipped

NAMES = ["images/a.png", "images/logo@2x.png", "images/c.png"]


@pytest.fixture(autouse=True)
def _images():
    image_folder("set", NAMES)


def converted(content, options="", name="train_map.txt"):
    succeeds(f"convert {{}} --out out {options}", write(f"set/{name}", content))
    return labels_in("out")


def test_a_key_is_given_or_is_the_line_number():
    assert converted("images/a.png\t2\n\nimages/logo@2x.png\t0\n") == {"0": "2", "2": "0"}
    keyed = "x\timages/a.png\t2\r\n7\t...\\images\\c.png\t1\r\n"
    assert converted(keyed, name="list.txt") == {"x": "2", "7": "1"}


@pytest.mark.parametrize(
    "content",
    [
        "x,images/a.png,0\ny,images/c.png,1\nTotal,,1",
        'Key;File;Class\n"x";"images/a.png";0,0;\ny;images/c.png;1,0;',
        "# classes\nx\timages/a.png\t0.0e+00\ny\timages/c.png\t1.0e+00\t\n",
    ],
)
def test_a_map_that_a_spreadsheet_saved(content):
    assert converted(content) == {"x": "0", "y": "1"}


def test_paths_start_from_the_maps_folder_and_then_the_working_one():
    image_folder(".", ["images/other.png", "images/a.png"])
    converted("images/a.png\t0\nimages/other.png\t1\n.../images/a.png\t2")
    pixels = {key: record[1] for key, record in plain_records("out").items()}
    assert np.array_equal(pixels["0"], pixels["2"])
    assert np.array_equal(pixels["1"][..., 0], Image.open("images/other.png"))
    assert not np.array_equal(pixels["0"][..., 0], Image.open("images/a.png"))


def test_zip_members_may_come_twice_and_their_archive_is_opened_once(monkeypatch):
    zipped("set/a.zip", "set/images")
    opened = []
    real = zipfile.ZipFile
    monkeypatch.setattr(zipfile, "ZipFile", lambda file: opened.append(file) or real(file))
    rows = ["a.zip@/set/images/a.png\t0"] * 2 + ["a.zip@\\set\\images\\logo@2x.png\t1"]
    assert converted("\n".join(rows)) == {"0": "0", "1": "0", "2": "1"}
    assert len(opened) == 1


@pytest.mark.parametrize("key", ["", "k\t"])
def test_base64_rows_hold_the_image_itself(key):
    converted("images/a.png\t1")
    ((_, expected),) = plain_records("out").values()
    encoded = base64.b64encode(Path("set/images/a.png").read_bytes()).decode()
    assert converted(f"{key}1\t{encoded}", name="x.txt") == {key.strip() or "0": "1"}
    assert np.array_equal(next(iter(plain_records("out").values()))[1], expected)


@pytest.mark.parametrize(
    ("option", "texts"),
    [
        ("alphabet=zyx", ["x", "z"]),
        ("classes=cat,dog,007", ["007", "cat"]),
        ("classes=names.txt", ["007", "cat"]),
        ("classes=3", ["2", "0"]),
    ],
)
def test_classes_have_names_or_a_count(option, texts):
    write("names.txt", "cat\r\ndog\r\n007\r\n")
    content = "images/a.png\t2\nimages/c.png\t0\n"
    assert converted(content, f"-S convert.{option}") == dict(zip("01", texts, strict=True))
    write("set/train_map.txt", content + "images/a.png\t3")
    message = refused(f"convert set -S convert.{option}")
    assert "train_map.txt, line 3" in message
    assert "out of range: 3, where the classes are 0 to 2" in message


def test_numbers_in_an_ordinary_label_file_are_text():
    labels = converted("images/a.png\t007\n", "-S convert.alphabet=0123456789", "labels.tsv")
    assert labels == {"images/a.png": "007"}


@pytest.mark.parametrize("keys", ["2,0", "[0,2]", "keys.txt"])
def test_keys_choose_a_subset(keys):
    write("keys.txt", "0\r\n2\r\n")
    content = "".join(f"{name}\t{number}\n" for number, name in enumerate(NAMES))
    assert converted(content, f"-S convert.keys={keys}") == {"0": "0", "2": "2"}
    assert "lacks 1 of convert.keys, such as '9'" in refused("convert set -S convert.keys=0,9")


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ("images/c.png", "wrong number of columns"),
        ("images/c.png\tblah", "not a number: 'blah'"),
        ("images/c.png\t-1", "not a number: '-1'"),
        ("gone/c.png\t1", "missing: gone/c.png"),
        ("gone.zip@/c.png\t1", "archive is missing: gone.zip"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(row, fault):
    message = refused("convert {}", write("set/a_map.txt", f"images/a.png\t0\n{row}\n"))
    assert "a_map.txt, line 2" in message
    assert fault in message
