from pathlib import Path

import pytest
from PIL import Image
from support import (
    labels_in,
    read_csv,
    read_json,
    refused,
    render,
    splits_in,
    succeeds,
    write,
    zipped,
)


@pytest.fixture(autouse=True)
def _images():
    for number in range(20):
        render(f"{number * 37:03}", number).save(write(f"set/{number * 37:03}.png", b""))
    for number in range(5):
        render(f"9{number}9{number}", number).save(write(f"more/IMG_{number}.png", b""))


def converted(unlabelled):
    succeeds(f"convert set --out records -S convert.unlabelled={unlabelled}")
    return labels_in("records/unlabelled")


@pytest.mark.parametrize("form", ["more", "more.zip", "set/more"])
def test_they_get_records_of_their_own_and_change_nothing_else(form):
    succeeds("convert set --out plain")
    zipped("more.zip", "more")
    if form == "set/more":
        Path("more").rename(form)
    assert converted(form) == converted(form) == {f"IMG_{n}.png": "" for n in range(5)}
    plain, both = (read_json(folder, "dataset.json") for folder in ("plain", "records"))
    assert (both["data_hash"], both["counts"]) == (plain["data_hash"], plain["counts"])
    assert both["unlabelled"]["count"] == 5


def test_copies_of_held_out_images_are_left_out_also_when_resized_or_recompressed():
    succeeds("convert set --out plain")
    keys = {split: key for key, split in splits_in("plain").items()}
    Image.open(f"set/{keys['train']}").save("more/known.bmp")
    Image.open(f"set/{keys['test']}").save("more/same.png")
    Image.open(f"set/{keys['test']}").save("more/lossy.jpg")
    Image.open(f"set/{keys['val']}").resize((144, 64)).save("more/larger.png")
    write("more/broken.png", "no image")
    assert len(converted("more")) == 5
    reasons = {row["key"]: row["reason"] for row in read_csv("records/unlabelled/skipped.csv")}
    assert set(reasons) == {"known.bmp", "same.png", "lossy.jpg", "larger.png", "broken.png"}
    assert keys["test"] in reasons["same.png"]
    assert "validation or test" in reasons["lossy.jpg"]


def test_the_labelled_folder_may_be_the_unlabelled_one_too():
    names = sorted(path.name for path in Path("set").iterdir())
    write("set/labels.csv", "image,text\n" + "".join(f"{n},{n[:3]}\n" for n in names[:12]))
    assert sorted(converted("set")) == names[12:]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("gone", "not a folder or zip"),
        ("notes/a.txt", "not a folder or zip"),
        ("notes", "no images"),
    ],
)
def test_what_holds_no_images_is_refused(name, cause):
    write("notes/a.txt", "text")
    assert cause in refused(f"convert set --out records -S convert.unlabelled={name}")
    assert not Path("records").exists()


def test_the_stamp_follows_them_and_the_recogniser():
    def stamp():
        options = "-S convert.source=set -S convert.unlabelled=more -S train.start_from=rec"
        succeeds(f"stamp --out stamp {options}")
        return [read_json("stamp", name)["sha256"] for name in ("inputs.json", "start.json")]

    write("rec/inference.onnx", "one")
    first = stamp()
    render("1").save("more/new.png")
    second = stamp()
    write("rec/inference.onnx", "another")
    assert first[0] != second[0] == stamp()[0]
    assert first[1] == second[1] != stamp()[1]
