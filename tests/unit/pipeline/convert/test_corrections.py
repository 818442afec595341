import csv
import shutil
from pathlib import Path

import pytest
from support import (
    image_folder,
    labels_in,
    read_json,
    refused,
    skipped_in,
    snapshot,
    splits_in,
    succeeds,
    write,
    write_idx,
    write_rows,
)

from glyphline.files.spreadsheets import escape

CONVERT = "convert images --out out -S convert.corrections=mine.csv"
LABELS = {"007.png": "007", "1e5.png": "1e5", "ab.png": "ab", "cd.png": "cd", "汉.png": "汉"}


@pytest.fixture(autouse=True)
def _images():
    image_folder("images", LABELS)


def rows(**changes):
    return [
        {
            "key": key,
            "text": escape(changes.get(text, text), numbers=True),
            "reading": "x",
            "score": 1.5,
        }
        for key, text in LABELS.items()
    ]


@pytest.mark.parametrize(
    "saved",
    [
        {},
        {"encoding": "utf-8-sig", "delimiter": ";"},
        {"encoding": "utf-16", "delimiter": "\t"},
        {"quoting": csv.QUOTE_ALL, "lineterminator": "\r"},
    ],
)
def test_edited_rows_change_labels_and_nothing_else(saved):
    succeeds("convert images --out before")
    source = snapshot("images")
    write_rows("mine.csv", rows(ab="=1,2;", cd="0042"), **saved)
    assert "Correcting 2 label(s)" in succeeds(CONVERT).stderr
    assert labels_in("out") == LABELS | {"ab.png": "=1,2;", "cd.png": "0042"}
    assert splits_in("out") == splits_in("before")
    assert snapshot("images") == source


def test_a_title_other_columns_and_repeats_do_no_harm():
    write(
        "mine.csv", "My fixes\n\nNote,Text,Key\n,ab,ab.png\nlooked twice, AX ,ab.png\n,ax,ab.png\n"
    )
    succeeds(f"{CONVERT} -S convert.label_case=lower")
    assert labels_in("out") == LABELS | {"ab.png": "ax"}


def test_an_empty_label_leaves_the_sample_out_whatever_the_limit():
    write_rows("mine.csv", rows(ab=""))
    succeeds(f"{CONVERT} -S convert.max_skipped=0")
    assert skipped_in("out") == {"ab.png": "the corrections file gives it no label"}


def test_a_correction_rescues_a_label_with_a_stray_symbol():
    write("mine.csv", "key,text\n汉.png,ba\n")
    succeeds(f"{CONVERT} -S convert.alphabet=abcde0157")
    assert labels_in("out")["汉.png"] == "ba"


def test_a_key_matches_however_its_accents_are_encoded():
    image_folder("images", [*LABELS, "e\u0301.png"])
    write("mine.csv", "key,text\n\xe9.png,x\n")
    succeeds(CONVERT)
    assert labels_in("out")["e\u0301.png"] == "x"
    image_folder("images", [*LABELS, "e\u0301.png", "\xe9.png"])
    assert "could mean two samples" in refused(CONVERT)


def test_keys_that_have_left_the_source_are_counted():
    write("mine.csv", "key,text\ngone.png,a\nab.png,ab\n")
    stderr = succeeds(CONVERT).stderr
    assert "Ignoring 1 key(s)" in stderr
    assert "changes no label" in stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("key,text\n007.png,7\n", "spreadsheet's version of 007"),
        ("key;text\n1e5.png;1,00E+05\n", "spreadsheet's version of 1e5"),
        ("key,text,reading\nab.png,42,'0042\n", "spreadsheet's version of 0042"),
        ("key,text\nab.png,x\nab.png,y\n", "'x' on line 2, and 'y' on line 3"),
        ("key,text\nab.png,1,5\n", "line 2: the row does not have as many cells as the header"),
        ("key,text\nab.png\n", "line 2: the row does not have as many cells as the header"),
        ("key,text\nimages/ab.png,x\n", "No key of mine.csv is in the source"),
        ("key,text,old_text\n007.png,x,7\n", "may be a spreadsheet's version of 007"),
        ("ab.png,x\n", "no header"),
        ("PK\3\4", "Save it as CSV"),
        ("key,text\n" + "".join(f"{key},\n" for key in LABELS), "gives it no label"),
    ],
)
def test_an_ambiguous_file_is_refused(content, cause):
    write("mine.csv", content)
    assert cause in refused(CONVERT)


@pytest.mark.parametrize(
    ("row", "label"),
    [
        ("x,typed,ab", "x"),
        ("x,typed,", "x"),
        ("x,kept,ab", "x"),  # a correction that a later review found right
        ("x,typed,before", "ab"),
        ("before,kept,before", "ab"),
        ("before,,before", "ab"),
        (",unreadable,before", "ab"),
        ("before,kept,", "ab"),
    ],
)
def test_a_row_applies_only_to_the_label_that_it_was_written_for(row, label):
    write("mine.csv", f"Key,Text,Label source,Old text\nab.png,{row}\n")
    succeeds(CONVERT)
    assert labels_in("out")["ab.png"] == label


def test_a_marked_number_is_taken_as_it_stands():
    write("mine.csv", "key,text\n007.png,'7\n")
    succeeds(CONVERT)
    assert labels_in("out")["007.png"] == "7"


def test_a_file_that_would_be_lost_or_misread_where_it_lies_is_refused(project):
    shutil.copytree(project / "report", "report")
    write("images/mine.csv", "key,text\nab.png,x\n")
    line = "convert images -S convert.format=names -S convert.corrections="
    assert "`evaluate` replaces" in refused(f"{line}report/suspects.csv")
    assert "lies in the source" in refused(f"{line}images/mine.csv")
    assert "is not a file" in refused(f"{line}absent.csv")


def test_a_composed_captcha_corrects_its_glyph_everywhere():
    write_idx("glyphs", "train", 60)
    counts = " ".join(f"-S convert.compose.{s}_count=30" for s in ("train", "val", "test"))
    line = f"convert glyphs --out out -S convert.compose.enabled=true {counts}"
    succeeds(line)
    before = labels_in("out")
    key = next(iter(before))
    glyph = key.partition(":")[2].split("+")[0]
    edited = before | {key: "x" + before[key][1:]}
    write_rows("mine.csv", [{"key": k, "text": escape(t, numbers=True)} for k, t in edited.items()])
    succeeds(f"{line} -S convert.corrections=mine.csv")
    for key, text in labels_in("out").items():
        glyphs = key.partition(":")[2].split("+")
        expected = (
            "x" if one == glyph else old for one, old in zip(glyphs, before[key], strict=True)
        )
        assert text == "".join(expected)
    assert read_json("out/dataset.json")["params"]["convert"]["corrections"] == "mine.csv"

    write("mine.csv", f"key,text\n{key},1\n")
    assert "one character for each" in refused(f"{line} -S convert.corrections=mine.csv")
    write("mine.csv", f"key,text\n{key},\n")
    assert "Leave out a glyph" in refused(f"{line} -S convert.corrections=mine.csv")
    assert Path("out/dataset.json").exists()
