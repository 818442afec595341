"""The label file that `label` keeps, without its page."""

import os
import tempfile
from contextlib import chdir
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import (
    codes,
    drawn,
    labels_in,
    photographs,
    read_csv,
    refused,
    snapshot,
    splits_in,
    succeeds,
    write,
)

from glyphline import GlyphlineError
from glyphline.core.labels import clean_text
from glyphline.labelling.first_labels import first_labels
from glyphline.labelling.folder import ImageFolder
from glyphline.labelling.job import Answer, ChangedElsewhereError, Hints

OUT = Path("photos/labels.csv")


def opened(out=OUT, order=None):
    return first_labels(
        ImageFolder(Path("photos")), Path(out), None, None, order and Path(order), (0.1, 0.1)
    )


def typed(job, name, text, was=""):
    return job.save([Answer(name=name, text=text, source="typed", was=was)])[0]


@pytest.fixture
def photos():
    return photographs("photos", codes(30))


@pytest.mark.parametrize(
    ("out", "source"), [(OUT, "photos"), ("mine.csv", "mine.csv"), ("a/b.tsv", "a/b.tsv")]
)
def test_convert_reads_the_file_with_no_setting(photos, out, source):
    with opened(out) as job:
        for name, text in photos.items():
            typed(job, name, text)
        job.save([Answer(name="IMG_0000.png", text="", source="unreadable", was=codes(1)[0])])
    result = succeeds(f"convert {source} --out records")
    found = {Path(key).name: text for key, text in labels_in("records").items()}
    assert found == {name: text for name, text in photos.items() if name != "IMG_0000.png"}
    assert "unused" not in result.stderr
    assert not list(Path().rglob(".*partial*"))


ODD = st.text(st.sampled_from("07A=+-@'\",;| #皖א\\<&"), min_size=1, max_size=6).filter(str.strip)


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(ODD, min_size=1, max_size=4))
def test_any_text_comes_back_as_it_was_typed(texts):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path(".git").mkdir()  # or the temporary folder above would be searched for label files
        wanted = dict(zip(photographs("photos", codes(len(texts))), texts, strict=True))
        with opened() as job:
            for name, text in wanted.items():
                typed(job, name, text)
        wanted = {name: clean_text(text, "keep", False) for name, text in wanted.items()}
        with opened() as job:
            assert {name: job.item(name)["text"] for name in wanted} == wanted
        found = ImageFolder(Path("photos")).labels()
        assert {Path(path).name: text for path, text in found.items()} == wanted


@pytest.mark.parametrize("name", ["# 1.png", " a.png", "=1.png", 'a,"b".png', "皖/é.png", '"a.png'])
def test_any_name_comes_back(name):
    drawn(f"photos/{name}", "12")
    with opened() as job:
        typed(job, name, "12")
    with opened() as job:
        assert job.progress() == {"done": 1, "total": 1}
    assert ImageFolder(Path("photos")).labels() == {str(Path("photos", name).absolute()): "12"}


@pytest.mark.parametrize(
    ("separator", "encoding", "line_end"),
    [(",", "utf-8", "\n"), (";", "cp1252", "\r\n"), ("\t", "utf-16", "\r\n")],
)
def test_the_users_rows_and_columns_stay(photos, separator, encoding, line_end):
    lines = [
        "# meters of the east wing",
        "Note,File name,Reading",
        '"geprüft für Müller",IMG_0001.png,"007"',
        "gone,elsewhere.png,1",
        '"two\nlines",.\\IMG_0002.png,',
        "last,IMG_0003.png,3",
    ]
    text = "\n".join(lines).replace(",", separator)
    write(OUT, text.replace("\n", line_end), encoding).chmod(0o640)
    with opened() as job:
        assert job.progress()["done"] == 2
        typed(job, "IMG_0002.png", "02")
        typed(job, "IMG_0004.png", "皖4")
    lines[1] += ",label_source"
    lines[4] += "02,typed"
    expected = "\n".join([*lines, ",IMG_0004.png,皖4,typed", ""]).replace(",", separator)
    assert OUT.read_bytes().decode("utf-8-sig") == expected.replace("\n", line_end)
    assert OUT.stat().st_mode & 0o777 == 0o640


def test_what_another_program_saves_meanwhile_is_kept(photos):
    with opened() as job:
        typed(job, "IMG_0001.png", "1")
        write(OUT, "image,text,by\nIMG_0001.png,one,me\nIMG_0002.png,two,me\n")
        with pytest.raises(ChangedElsewhereError, match="“one”"):
            typed(job, "IMG_0001.png", "11", was="1")
        typed(job, "IMG_0003.png", "3")
        assert job.progress()["done"] == 3
    assert [(row["text"], row["by"]) for row in read_csv(OUT)] == [
        ("one", "me"),
        ("two", "me"),
        ("3", ""),
    ]


def test_rows_that_a_stale_spreadsheet_drops_are_put_back(photos):
    with opened() as job:
        typed(job, "IMG_0001.png", "1")
        stale = OUT.read_text()
        typed(job, "IMG_0002.png", "2")
        write(OUT, stale.replace(",1,", ",one,"))
        assert job.state()["done"] == 2
    assert [row["text"] for row in read_csv(OUT)] == ["one", "2"]


def test_the_row_of_a_missing_image_is_not_its_namesakes(photos):
    write("all.csv", "image,text\nyesterday/IMG_0001.png,old\n")
    with opened("all.csv") as job:
        assert job.progress()["done"] == 0
        typed(job, "IMG_0001.png", "new")
    assert [row["text"] for row in read_csv("all.csv")] == ["old", "new"]


@pytest.mark.parametrize(
    ("content", "done"), [("id,text\nIMG_0001,7\n", 1), ("filename;label\n", 0)]
)
def test_other_headers_that_convert_reads_will_do(photos, content, done):
    write(OUT, content)
    with opened() as job:
        assert job.progress()["done"] == done
        typed(job, "IMG_0002.png", "2")
    assert OUT.read_text().replace(";", ",").endswith("\nIMG_0002.png,2,typed\n")


def test_a_full_disk_loses_nothing_and_claims_nothing(photos, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    with opened() as job:
        typed(job, "IMG_0001.png", "1")
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):  # noqa: PT012
            patch.setattr(os, "fsync", full)
            typed(job, "IMG_0002.png", "2")
        assert job.state()["done"] == 1
        typed(job, "IMG_0003.png", "3")
    assert [row["text"] for row in read_csv(OUT)] == ["1", "3"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("my,accounts\n1,2\n", "header such as `image,text`"),
        ("IMG_0001.png,1\n", "header such as"),
        ("image,text\nIMG_0001.png,1,234\n", "line 2: the row has more cells"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\xff", "labels.csv is not"),
    ],
)
def test_a_file_of_another_kind_is_left_alone(photos, content, cause):
    write(OUT, content)
    before = snapshot(".")
    assert cause in refused("label photos --port 0")
    assert snapshot(".") == before


def test_an_image_with_several_texts_is_not_flattened(photos):
    write(OUT, "image,text\nIMG_0001.png,a\nIMG_0001.png,b\n")
    with opened() as job, pytest.raises(GlyphlineError, match="several rows"):
        typed(job, "IMG_0001.png", "c", was="a")


def test_one_command_at_a_time_writes_the_file(photos):
    with opened():
        assert "Another command is writing" in refused("label photos --port 0")


def test_images_that_other_files_label_are_left_out(photos):
    write("photos/gt.txt", "IMG_0001.png 1\nIMG_0002.png 2\n")
    with opened() as job:
        assert set(job.names) == set(photos) - {"IMG_0001.png", "IMG_0002.png"}


def test_picked_images_go_to_training_and_move_no_other():
    names = list((photos := photographs("photos", codes(150))).items())
    with opened() as job:
        for name, text in names[:80]:
            typed(job, name, text)
    succeeds("convert photos --out before")
    listed = [name for name, _ in reversed(names[79:])]
    write("picks.csv", "image;prediction\n" + "".join(f"photos/{name};x\n" for name in listed))
    with opened(order="picks.csv") as job:
        assert list(job.names) == listed
        for name in listed:
            typed(job, name, photos[name], was=job.item(name)["text"])
    succeeds("convert photos --out after")
    assert splits_in("after") == splits_in("before") | dict.fromkeys(listed[:-1], "train")
    assert not read_csv(OUT)[79]["split"]


@pytest.mark.parametrize(("text", "cause"), [(" ", "Type"), ("a\0", "control"), ("a" * 257, "256")])
def test_a_text_that_convert_would_skip_is_refused(photos, text, cause):
    with opened() as job, pytest.raises(GlyphlineError, match=cause):
        typed(job, "IMG_0001.png", text)
    assert not OUT.exists()


def test_hints_come_from_the_pattern_or_from_enough_labels():
    hints = Hints(None, "")
    hints.update(["12.5"] * 19)
    assert hints.about("1x") == []
    hints.update(["12.5"] * 20)
    assert hints.about("21.1") == []
    assert hints.about("125") == ["No other label has this length and punctuation"]
    assert hints.about("12.\uff15")[-1] == "New character: \uff15 (fullwidth digit five)"
    assert Hints(r"\d+", "12").about("1O") == [r"Does not fit the pattern \d+", "New character: O"]


def test_the_base_suggests_what_the_labels_are_made_of():
    photographs("photos", ["1O0", *codes(20, "0123456789")])
    with opened() as job:
        for name in sorted(job.names)[1:]:
            typed(job, name, "0123456789")
        assert job.suggestion("IMG_0000.png", 0, None).text == "100"
        assert job.suggestion("IMG_0001.png", 0, None).text == codes(1, "0123456789")[0]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("nowhere", "does not exist"),
        ("photos --out photos/IMG_0001.png", "ends in .csv"),
        ("photos --pattern '['", "is not valid"),
        ("photos --order notes.txt", "no `image` column"),
        ("photos --review photos", "has no evaluation.json"),
    ],
)
def test_a_mistake_is_named(photos, line, cause):
    write("notes.txt", "nothing")
    assert cause in refused(f"label {line} --port 0")
