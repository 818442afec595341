"""The boxes and further texts that `label` keeps in a label file."""

from pathlib import Path

import pytest
from streets import jpeg, street
from support import refused, write

from glyphline import GlyphlineError
from glyphline.images.samples import position, split_at
from glyphline.labelling.first_labels import first_labels, restore_labels
from glyphline.labelling.folder import ImageFolder
from glyphline.labelling.job import Answer, ChangedElsewhereError

OUT, BOX = Path("photos/labels.csv"), [[10, 20], [90, 24], [88, 50], [8, 46]]
UPRIGHT = [[8, 20], [90, 20], [90, 50], [8, 50]]


@pytest.fixture(autouse=True)
def _photographs():
    for name in "ab":
        write(f"photos/{name}.jpg", jpeg(street()))


def opened():
    return first_labels(ImageFolder(Path("photos")), OUT, None, None, None, (0.1, 0.1))


def answered(job, name="a.jpg", **changes):
    """As the page saves what it shows, with these changes."""
    item = job.item(name)
    return job.save([Answer(**item | {"source": "typed", "was": item["text"]} | changes)])[0]


def test_new_columns_come_last_and_a_further_text_shares_the_other_cells():
    write(OUT, "site;image;text\r\nnorth;a.jpg;007\r\nsouth;b.jpg;8\r\n")
    with opened() as job:
        answered(job, box=BOX, others=[{"text": "=1+1"}])
    assert OUT.read_bytes().decode().split("\r\n") == [
        "site;image;text;label_source;x1;y1;x2;y2;x3;y3;x4;y4",
        "north;a.jpg;007;typed;10;20;90;24;88;50;8;46",
        "south;b.jpg;8",
        "north;a.jpg;'=1+1;typed;;;;;;;;",
        "",
    ]
    with opened() as job:
        item = job.item("a.jpg")
        assert (item["box"], item["others"]) == (BOX, [{"text": "=1+1", "box": None}])


def test_a_file_keeps_its_own_columns_and_the_digits_of_boxes_that_did_not_change():
    write(OUT, "image,text,left,top,right,bottom\na.jpg,1,,,,\nb.jpg,2,5.50,6,70,30\n")
    with opened() as job:
        for box in BOX, UPRIGHT[2:] + UPRIGHT[:2]:
            with pytest.raises(GlyphlineError, match="tilted or turned"):
                answered(job, box=box)
        answered(job, box=UPRIGHT)
        answered(job, "b.jpg", text="3")
    assert OUT.read_text().splitlines()[1:] == [
        "a.jpg,1,8,20,90,50,typed",
        "b.jpg,3,5.50,6,70,30,typed",
    ]


@pytest.mark.parametrize("columns", ["x,y,w,h", "left,top,right,bottom"], ids=["sizes", "shares"])
def test_boxes_of_another_form_are_neither_mixed_nor_lost(columns):
    write(OUT, f"image,text,{columns}\na.jpg,1,0.1,0.1,0.5,0.5\n")
    with opened() as job:
        with pytest.raises(GlyphlineError, match="cannot write"):
            answered(job, box=BOX)
        answered(job, text="2")
    assert OUT.read_text().splitlines()[1] == "a.jpg,2,0.1,0.1,0.5,0.5,typed"


def test_a_second_tab_cannot_drop_a_box_unawares():
    with opened() as job:
        answered(job, text="1")
        answered(job, box=BOX)
        with pytest.raises(ChangedElsewhereError):
            answered(job, box=None, version="")


def test_boxes_and_texts_that_a_spreadsheet_has_undone_are_restored():
    write(OUT, old := "image,text\na.jpg,1\nb.jpg,\n")
    with opened() as job:
        answered(job, box=BOX, others=[{"text": "2", "box": BOX}])
        answered(job, "b.jpg", source="no_text")
    saved = OUT.read_text()
    write(OUT, old)
    assert (restore_labels(OUT), OUT.read_text()) == (2, saved)


def test_boxes_need_texts_in_a_file_that_can_take_them():
    assert "Type the texts first" in refused("label photos --boxes")
    write("photos/labels.jsonl", '{"image": "a.jpg", "text": "1"}\n')
    assert "Save the labels as a CSV" in refused("label photos --boxes")


def test_the_first_photographs_of_a_large_folder_fall_into_every_split():
    for number in range(1000):
        write(f"photos/{number}.jpg", b"")
    with opened() as job:
        splits = [split_at(position(name), 0.1, 0.1) for name in job.names[:100]]
    assert 3 < splits.count("val") < 20
    assert 3 < splits.count("test") < 20
