"""What records say of where their samples come from, and `convert.test_source`."""

from pathlib import Path

import pytest
from support import codes, labels_in, photographs, refused, render, splits_in, succeeds, write_rows

from glyphline.pipeline.convert.settings import ConvertSettings
from glyphline.pipeline.train.cross_validation import divided
from glyphline.project.stamp import stamp
from glyphline.records.manifest import Manifest
from glyphline.records.provenance import read_provenance


def source(folder, count, seed=0, **columns):
    names = photographs(folder, codes(count, seed=seed), seed=1000 * seed)
    rows = [
        {"image": name, "text": text} | {key: cell(at) for key, cell in columns.items()}
        for at, (name, text) in enumerate(names.items())
    ]
    write_rows(f"{folder}/labels.csv", rows)
    return rows


def provenance():
    records = Path("records")
    return list(read_provenance(records, Manifest.load(records), "train", "val", "test"))


def test_picked_and_model_made_labels_are_told_from_fair_ones():
    kinds = ["typed", "bulk", "model-labelled", "accepted"]
    rows = source(
        "set", 80, label_source=lambda at: kinds[at % 4], split=lambda at: "train" * (at % 4 == 3)
    )
    succeeds("convert set --out records")
    found = {row.key: row for row in provenance()}
    assert [found[row["image"]].origin for row in rows] == ["fair", "model", "model", "picked"] * 20
    assert {row.split for row in found.values() if row.origin != "fair"} == {"train"}


def test_a_split_column_of_the_users_own_picks_nothing():
    source("set", 30, split=lambda at: ["train", "val", "test"][at % 3])
    succeeds("convert set --out records")
    assert {row.origin for row in provenance()} == {"fair"}


@pytest.mark.parametrize("by_group", [False, True])
def test_groups_and_near_copies_share_a_fold_and_the_first_has_the_validation_split(by_group):
    rows = source("set", 60, meter=lambda at: f"m{at // 3}")
    for at, row in enumerate(rows[:20]):
        render(row["text"], at).save(f"set/copy{at}.jpg", quality=90)
    copies = [row | {"image": f"copy{at}.jpg"} for at, row in enumerate(rows[:20])]
    write_rows("set/labels.csv", rows + copies)
    succeeds("convert set --out records" + " -S convert.group=meter" * by_group)
    known = [row for row in provenance() if row.split != "test"]
    val = {row.key for row in known if row.split == "val"}
    folds = divided(known, [row.key for row in known], val, 3)
    assert sorted(key for fold in folds for key in fold) == sorted(row.key for row in known)
    assert val <= folds[0]
    assert max(map(len, folds)) - min(map(len, folds)) <= 6
    fold_of = {key: at for at, fold in enumerate(folds) for key in fold}
    together = {}
    for row in rows + copies:
        together.setdefault(row["meter" if by_group else "text"], set()).add(
            fold_of.get(row["image"])
        )
    assert {len(each) for each in together.values()} == {1}


def test_a_test_source_is_the_whole_test_split_whatever_its_names_and_the_limit():
    source("set", 60, split=lambda at: "test" * (at < 5))
    later = source("later", 12, seed=1)
    said = succeeds("convert set --out records -S convert.test_source=later -S convert.limit=40")
    assert "own 5 test sample(s) are used to train" in said.stderr
    tests = {f"test_source/{row['image']}": row["text"] for row in later}
    assert labels_in("records", "test") == tests
    assert len(splits_in("records")) == 40 + 12
    assert "nowhere" in refused("convert set --out records -S convert.test_source=nowhere")


def test_a_copy_of_a_test_sources_image_is_not_trained_on():
    source("set", 30)
    source("later", 10)
    succeeds("convert set --out records -S convert.test_source=later")
    assert len(labels_in("records", "test")) == 10
    assert len(splits_in("records")) == 30


def test_the_stamp_changes_with_a_test_source():
    source("set", 12)
    source("later", 12, seed=1)
    settings = ConvertSettings(source="set", test_source="later")
    before = stamp(Path("stamp"), settings, None, None)[1]
    render("77", 5).save("later/IMG_0003.png")
    assert stamp(Path("stamp"), settings, None, None)[1] != before


def test_a_test_source_has_no_say_in_the_height():
    names = photographs("set", codes(20), lambda image: image.resize((80, 22)))
    write_rows("set/labels.csv", [{"image": name, "text": names[name]} for name in names])
    source("later", 60, seed=1)
    succeeds("convert set --out records -S convert.test_source=later")
    assert Manifest.load(Path("records")).height == 22
