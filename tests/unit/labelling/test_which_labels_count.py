"""What `label` and `convert` take for labels, in a folder that holds several kinds of file."""

import csv
import os
from pathlib import Path

import pytest
from support import (
    codes,
    drawn,
    labels_in,
    photographs,
    read_csv,
    refused,
    skipped_in,
    splits_in,
    succeeds,
    write,
    write_rows,
)

from glyphline.labelling.first_labels import first_labels
from glyphline.labelling.folder import ImageFolder
from glyphline.labelling.job import Answer


@pytest.fixture
def photos():
    return photographs("photos", list(dict.fromkeys(codes(60, "013457", 3)))[:40])


def opened(path="photos", fractions=(0.1, 0.1)):
    folder = ImageFolder(Path(path))
    return first_labels(folder, folder.default_label_file(), None, None, None, fractions)


def save(job, labels, source="typed"):
    job.save([Answer(name=n, text=text, source=source, was="") for n, text in labels.items()])


def listed(path, labels):
    write_rows(path, [{"image": name, "text": text} for name, text in labels.items()])


def part(labels, start, stop=None):
    return dict(list(labels.items())[start:stop])


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ("--csv", "p.csv"),
        ("--json", "p.json"),
        ("--json --top 2", "test.jsonl"),
        ("--spreadsheet --top 2 --all-rows", "train_labels.csv"),
        ("", "p.txt"),
    ],
)
def test_predictions_among_the_images_are_no_labels(photos, model, options, name):
    write(f"photos/{name}", succeeds(f"predict model.onnx photos {options}").stdout)
    assert "model's readings" in succeeds("pick model.onnx photos").stderr
    refused("convert photos --out records")
    with opened() as job:
        assert len(job.names) == 40
        save(job, part(photos, 0, 20))
    succeeds("convert photos --out records")
    assert labels_in("records") == part(photos, 0, 20)


def test_predictions_under_the_label_files_name_are_not_labelled_on(photos, model):
    lines = succeeds("predict model.onnx photos --csv").stdout.splitlines()
    write("photos/labels.csv", "\n".join(lines))
    assert "holds a model's readings" in refused("label photos --port 0")
    lines[0] += ",label_source"  # as c5888c6 went on with it
    lines[1:21] = [f"{line},typed" for line in lines[1:21]]
    write("photos/labels.csv", "\n".join(lines))
    succeeds("convert photos --out records")
    assert labels_in("records").keys() == part(photos, 0, 20).keys()


def test_predictions_that_were_cut_short_are_passed_over_too(photos, model):
    write("photos/p.jsonl", succeeds("predict model.onnx photos --json").stdout[:-20])
    listed("photos/labels.csv", part(photos, 0, 20))
    succeeds("convert photos --out records")
    assert labels_in("records") == part(photos, 0, 20)


def test_predictions_stay_so_once_a_spreadsheet_has_saved_them_unless_they_are_named(photos):
    flags = {"confidence": "0,93", "fits": "WAHR", "doubtful": "FALSCH"}
    rows = [{"path": name, "text": text} | flags for name, text in photos.items()]
    write_rows("photos/p.csv", rows, "utf-16", delimiter=";", quoting=csv.QUOTE_ALL)
    assert "model's readings" in refused("convert photos --out records")
    succeeds("convert photos --out records -S convert.labels=p.csv")
    assert labels_in("records") == photos


@pytest.mark.parametrize("texts", [None, ["1", "1", "1"]], ids=["varied", "all alike"])
def test_typed_labels_join_split_files(photos, texts):
    listed("photos/train.csv", part(photos, 0, 20))
    listed("photos/test.csv", part(photos, 20, 30))
    listed("photos/all.csv", part(photos, 0, 30))
    new = dict(zip(part(photos, 30), texts, strict=False)) if texts else part(photos, 30)
    with opened() as job:
        save(job, new)
    succeeds("convert photos --out records")
    assert labels_in("records") == part(photos, 0, 30) | new
    assert labels_in("records", "test") == part(photos, 20, 30)


@pytest.mark.parametrize("sidecars", [2, 10, 35])
def test_typed_labels_join_sidecars_however_many(photos, sidecars):
    for name, text in part(photos, 0, sidecars).items():
        write(f"photos/{name[:-4]}.txt", text)
    with opened() as job:
        save(job, part(photos, sidecars, 37))
    succeeds("convert photos --out records")
    assert labels_in("records") == part(photos, 0, 37)


@pytest.mark.parametrize("count", [1, 12])
def test_a_typed_label_wins_over_a_name_and_a_row_and_keeps_the_split(photos, count):
    for text in codes(30):
        drawn(f"named/{text}.png", text)
    with opened("named") as job:
        save(job, {f"{text}.png": text[:-1] + "0" for text in codes(count)})
    succeeds("convert named --out records")
    assert sorted(labels_in("records").values()) == sorted(
        [*(text[:-1] + "0" for text in codes(count)), *codes(30)[count:]]
    )

    listed("photos/train.csv", part(photos, 1))
    listed("photos/test.csv", part(photos, 0, 1))
    write("photos/labels.csv", "Image,Text,Label Source\nIMG_0000.png,777,typed\n")
    succeeds("convert photos --out records")
    assert labels_in("records", "test") == {"IMG_0000.png": "777"}


def test_a_subfolder_goes_on_with_the_label_file_above_it():
    days = {day: photographs(f"photos/{day}", codes(10, seed=day), seed=day) for day in (100, 200)}
    everything = {f"{day}/{name}": text for day in days for name, text in days[day].items()}
    listed("photos/labels.csv", part(everything, 0, 14))
    listed("photos/gt.csv", part(everything, 14, 15))
    with opened("photos/200") as job:
        assert job.progress() == {"done": 4, "total": 9}
        save(job, part(days[200], 5))
    assert not Path("photos/200/labels.csv").exists()
    succeeds("convert photos --out records")
    assert labels_in("records") == everything


def test_a_file_above_that_labels_namesakes_is_not_this_folders(photos):
    photographs("photos/new", codes(3))
    listed("photos/labels.csv", photos)
    write("labels.json", "{broken")
    with opened("photos/new") as job:
        assert job.progress() == {"done": 0, "total": 3}
        save(job, {"IMG_0000.png": "1"})
    assert len(read_csv("photos/new/labels.csv")) == 1


@pytest.mark.parametrize("fractions", [(0.1, 0.1), (0.2, 0.3)])
def test_only_what_will_be_trained_on_may_be_confirmed_in_bulk(photos, fractions):
    listed("all.csv", {f"photos/{name}": text for name, text in photos.items()})
    shares = "-S convert.val_fraction={} -S convert.test_fraction={}".format(*fractions)
    succeeds(f"convert all.csv --out records {shares}")
    Path("all.csv").unlink()
    with opened(fractions=fractions) as job:
        offered = {f"photos/{name}" for name in photos if job.may_confirm_in_bulk(name)}
    assert offered == labels_in("records", "train").keys()


@pytest.mark.parametrize("setting", ["test_fraction=0.5", "group=text"])
def test_a_label_from_the_grid_never_scores_a_model_whatever_the_settings(photos, setting):
    with opened() as job:
        save(job, part(photos, 0, 10))
        save(job, bulk := part(photos, 10), "bulk")
    succeeds(f"convert photos --out records -S convert.{setting}")
    splits, skipped = splits_in("records"), skipped_in("records")
    assert {splits[name] for name in bulk if name not in skipped} == {"train"}
    assert bool(skipped) == (setting == "group=text")
    if skipped:
        held_out = labels_in("records", "test") | labels_in("records", "val")
        assert set(held_out.values()).isdisjoint(labels_in("records", "train").values())


def test_no_command_waits_on_a_pipe_among_the_images(photos, model):
    listed("photos/labels.csv", part(photos, 0, 20))
    for name in "x.jpg", "IMG_0030.txt", "more.csv", "x":
        os.mkfifo(f"photos/{name}")
    assert "x.jpg" not in succeeds("pick model.onnx photos").stdout
    assert "1 of 41" in refused("predict model.onnx photos")
    with opened() as job:
        assert "x.jpg" not in job
    more = "-S convert.source=photos -S convert.unlabelled=photos"
    succeeds(f"stamp {more}")
    succeeds(f"convert --out records {more}")
    assert labels_in("records") == part(photos, 0, 20)
    os.mkfifo(write("out/dataset.json", "").with_name("pipe"))
    Path("out/pipe").rename("out/dataset.json")
    assert "holds dataset.json" in refused("convert photos --out out")
