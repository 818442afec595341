"""Marked rows, groups, and sets so small that chance could leave a split empty."""

import hashlib
import random
from collections import defaultdict

import pytest
from support import (
    image_folder,
    labels_in,
    refused,
    render,
    splits_in,
    succeeds,
    write,
    write_rows,
)

import glyphline


def labelled(count, **columns):
    """`columns` give each row's cell from its number."""
    names = [f"m{n % 12}-{n}.png" for n in range(count)]
    image_folder("data", names)
    columns = {"text": lambda n: f"{n * 7919 % 100_000:05}"} | columns
    rows = [
        {"image": name} | {k: cell(n) for k, cell in columns.items()}
        for n, name in enumerate(names)
    ]
    write_rows("data/labels.csv", rows)
    return rows


def converted(options=""):
    return succeeds(f"convert data --out records {options}").stderr, splits_in("records")


@pytest.mark.parametrize("others", [[""], ["", "test"], ["", "val", "test"]])
def test_a_marked_row_stays_and_the_blank_ones_fill_the_other_splits(others):
    marks = ["train", "train", *others]
    rows = labelled(120, split=lambda n: marks[n % len(marks)])
    _, splits = converted()
    assert all(splits[row["image"]] == row["split"] for row in rows if row["split"])
    assert set(splits.values()) == {"train", "val", "test"}


@pytest.mark.parametrize("split", ["val", "test"])
def test_rows_that_are_all_held_out_stay_so(split):
    labelled(30, split=lambda _: split)
    said, splits = converted()
    assert set(splits.values()) == {split}
    assert "No sample fell into the train split" in said


def test_validation_comes_from_marked_rows_only_if_there_are_no_others_and_not_in_silence():
    rows = labelled(60, split=lambda n: "train" if n % 4 else "test")
    said, splits = converted()
    assert "No row's split is blank or val" in said
    assert all((splits[row["image"]] == "test") == (row["split"] == "test") for row in rows)
    assert "val" not in converted("-S convert.val_fraction=0")[1].values()


def test_a_copy_of_a_marked_row_is_never_held_out():
    rows = [(render("1", n % 40), "1", "train" if n < 40 else None) for n in range(80)]
    rows += [(render("1", n), "1", None) for n in range(100, 140)]
    glyphline.convert(rows, "records", ["image", "text", "split"])
    assert {split for key, split in splits_in("records").items() if int(key) < 80} == {"train"}


@pytest.mark.parametrize("group", ["meter", "Meter", "2", r"'^(m\d+)-'", r"'m\d+'"])
def test_a_group_shares_a_split_and_no_split_is_empty(group):
    rows = labelled(60, meter=lambda n: f"no. {n % 12}")
    said, splits = converted(f"-S convert.group={group}")
    places = defaultdict(set)
    for row in rows:
        places[row["meter"]].add(splits[row["image"]])
    assert {len(own) for own in places.values()} == {1}
    assert set(splits.values()) == {"train", "val", "test"}
    assert "each of 12 groups" in said


def test_rows_that_await_a_label_are_left_out_however_many_they_are():
    labelled(60, text=lambda n: f"{n:03}" * (n < 20))
    said, splits = converted()
    assert len(splits) == 20
    assert "40 sample(s) have no label yet" in said


def test_bad_images_are_a_share_of_the_labelled_ones():
    labelled(60, text=lambda n: f"{n:03}" * (n < 20))
    write("data/m0-0.png", "no image")
    write("data/m1-1.png", "no image")
    assert "More than 5%" in refused("convert data")


def test_too_few_unmarked_rows_are_pointed_out():
    labelled(40, split=lambda n: "train" * (n > 2))
    assert "Only 3 row(s) are left for val and test" in converted()[0]


def test_a_group_that_is_marked_for_two_splits_is_named():
    labelled(60, meter=lambda n: n % 12, split=lambda n: {5: "test", 17: "train"}.get(n, ""))
    said, _ = converted("-S convert.group=meter")
    assert "1 group(s), such as '5', have rows that are marked for different splits" in said
    assert "each of 11 groups" in said


def test_a_group_follows_its_marked_member():
    rows = labelled(60, meter=lambda n: n % 12, split=lambda n: "test" if n == 5 else "")
    _, splits = converted("-S convert.group=meter")
    assert {row["meter"] for row in rows if splits[row["image"]] == "test"} == {5}
    assert list(splits.values()).count("test") == 5


@pytest.mark.parametrize(
    ("group", "message"),
    [("car", "tells no two keys apart"), ("(", "nor a valid regular expression")],
)
def test_a_group_that_is_neither_column_nor_regex_is_refused(group, message):
    labelled(5)
    assert message in refused(f"convert data -S convert.group={group}")


def test_leakage_between_splits_is_warned_of_until_the_texts_are_grouped():
    labelled(120, text=lambda n: f"{n % 30 * 7919 % 100_000:05}")
    assert "that is data leakage" in converted()[0]
    assert "leakage" not in converted("-S convert.group=text")[0]
    assert set(labels_in("records", "test").values()).isdisjoint(
        labels_in("records", "train").values()
    )


@pytest.mark.parametrize("form", ["{}", "{}+{}="])
def test_texts_that_repeat_by_chance_are_not(form):
    rng = random.Random(0)
    labelled(200, text=lambda _: form.format(rng.randrange(10), rng.randrange(10)))
    assert "leakage" not in converted()[0]


def test_ten_images_always_fill_every_split():
    for first in range(0, 100, 10):
        rows = [(render("1", seed), "1") for seed in range(first, first + 10)]
        assert all(glyphline.convert(rows, "records").counts.values())


def test_a_label_file_that_has_only_begun_is_taken_over_the_names():
    names = [f"{hashlib.sha256(bytes(n)).hexdigest()[:10]}.png" for n in range(100)]
    image_folder("data", names)
    write("data/labels.csv", "".join(f"{name},K{n}7X\n" for n, name in enumerate(names[:6])))
    said, _ = converted()
    assert labels_in("records") == {name: f"K{n}7X" for n, name in enumerate(names[:6])}
    assert "94 image(s) have no usable row" in said
