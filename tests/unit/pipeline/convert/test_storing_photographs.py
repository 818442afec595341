import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from streets import COLUMNS, Plate, jpeg, plates, street, write_labels, write_streets, write_typed
from support import codes, read_csv, read_json, render, splits_in, succeeds, write, zipped

import glyphline
from glyphline.images.samples import position, split_at
from glyphline.records.manifest import Manifest
from glyphline.records.photographs import read_photographs


def stored(records="records"):
    photographs = Manifest.load(Path(records)).photographs
    return [
        (split, each)
        for split in photographs.counts
        for each in read_photographs(photographs.checked_shards(Path(records), split))
    ]


@pytest.mark.parametrize("packed", [False, True], ids=["folder", "zip"])
def test_photographs_are_stored_in_the_splits_of_their_crops(packed):
    source = write_streets("photos", 12)
    said = succeeds(f"convert {zipped('photos.zip', source) if packed else source} --out records")
    assert "these are whole photographs" in said.stderr
    crops = {
        (split, r.key, r.text) for split, _ in stored() for r in glyphline.Dataset("records", split)
    }
    assert {(split, t.key, t.text) for split, each in stored() for t in each.texts} == crops
    assert len(crops) == len(stored()) == 12


def test_the_data_hash_covers_what_lies_outside_the_boxes():
    write_streets("photos", 4)
    (image := Image.open("photos/0.jpg")).load()
    hashes = []
    for colour in "black", "white":
        image.paste(colour, (0, 0, 30, 30))
        image.save("photos/0.jpg", "PNG")
        for locate in "true", "false":
            succeeds(f"convert photos --out records -S convert.locate={locate}")
            facts = read_json("records/dataset.json")
            hashes.append((facts["format_version"], facts["data_hash"]))
    assert [version for version, _ in hashes] == [3, 2, 3, 2]
    assert (hashes[0] != hashes[2], hashes[1] == hashes[3]) == (True, True)


def test_a_photograph_is_stored_upright_and_as_small_as_its_text_allows():
    plate = Plate("40213")
    sideways = street(plate).resize((2400, 1600)).transpose(Image.Transpose.ROTATE_90)
    write("photos/a.jpg", jpeg(sideways, orientation=6))
    write_labels("photos", [["a.jpg", plate.text, *5 * plate.corners.ravel()]])
    succeeds("convert photos --out records")
    ((_, photograph),) = stored()
    image = Image.open(io.BytesIO(photograph.image))
    assert (image.size, photograph.scale, dict(image.getexif())) == ((1200, 800), 2, {})
    np.testing.assert_allclose(photograph.texts[0].corners, 2.5 * plate.corners, atol=0.1)
    assert np.abs(np.asarray(image.resize((480, 320)), int) - street(plate)).mean() < 5


def test_a_box_whose_label_is_unusable_is_stored_without_a_text_if_it_has_an_area():
    write_streets("photos", 42)
    with Path("photos/labels.csv").open("a") as file:
        file.write("0.jpg,,10,10,90,10,90,40,10,40\n0.jpg,,10,10,20,20,30,30,40,40\n")
    succeeds("convert photos --out records")
    (texts,) = (each.texts for _, each in stored() if each.key == "0.jpg")
    assert [(each.text is None, each.corners is None) for each in texts] == [
        (False, False),
        (True, False),
    ]


@pytest.mark.parametrize(
    ("zoom", "margin", "reason"),
    [(5, 8, "a crop already"), (1, 25, "too small to be whole photographs")],
)
def test_large_crops_and_small_captchas_with_boxes_are_no_photographs(zoom, margin, reason):
    rows = []
    for at, text in enumerate(codes(6)):
        line = render(text, at).resize((112 * zoom, 32 * zoom))
        ImageOps.expand(line, margin, 235).save(write(f"crops/{at}.png", b""))
        rows.append([f"{at}.png", text, margin, margin, line.width + margin, line.height + margin])
    write_labels("crops", rows, ["image", "text", "left", "top", "right", "bottom"])
    assert reason in succeeds("convert crops --out records").stderr
    assert not Path("records/photographs").exists()


def test_typed_photographs_are_noticed_and_drawing_boxes_moves_none():
    shown, splits = plates(30, 0), []
    for boxes in 0, 3, 30:
        said = succeeds(f"convert {write_typed('photos', shown, boxes)} --out records").stderr
        assert "these are whole photographs" in said
        assert sum(Manifest.load(Path("records")).photographs.unboxed.values()) == 30 - boxes
        splits.append(splits_in("records"))
    assert splits[0] == splits[1] == splits[2]


def test_photographs_in_an_unknown_script_are_noticed_too():
    write_typed("photos", plates(10, 0, symbols="აბგდევზთ"))
    assert "no line spans them" in succeeds("convert photos --out records").stderr


@pytest.mark.parametrize(
    "kind", ["wide words", "short words", "words with margins", "one character", "unknown script"]
)
def test_large_crops_without_boxes_are_no_photographs(kind):
    length = {"wide words": 8, "one character": 1}.get(kind, 3)
    texts = codes(10, "აბგდევზთ" if kind == "unknown script" else "ABCDEFHK23457", length)
    for at, text in enumerate(texts):
        image = render(text, at)
        if kind == "unknown script":
            image = street(Plate(text, zoom=1)).crop((200, 150, 280, 190))
        image = ImageOps.expand(image, 10 * (kind == "words with margins"), 235)
        image.resize((15 * image.width, 15 * image.height)).save(write(f"crops/{at}.jpg", b""))
    write_labels("crops", [[f"{at}.jpg", text] for at, text in enumerate(texts)], COLUMNS[:2])
    succeeds("convert crops --out records")
    assert not Path("records/photographs").exists()


def test_several_texts_and_none_are_stored_with_their_photograph():
    write_typed("photos", plates(12, 0))
    write("photos/empty.jpg", jpeg(street()))
    rows = [[*row.values(), ""] for row in read_csv("photos/labels.csv")]
    rows += [["0.jpg", "77561", "typed"], ["empty.jpg", "", "no_text"]]
    write_labels("photos", rows, ["image", "text", "label_source"])
    said = succeeds("convert photos --out records")
    found = {each.key: (split, {text.text for text in each.texts}) for split, each in stored()}
    assert (found["0.jpg"][1], found["empty.jpg"]) == ({rows[0][1], "77561"}, ("train", set()))
    assert "no label yet" not in said.stderr
    assert "With conflicting labels: 0" in said.stdout


def test_leading_zeros_that_a_spreadsheet_has_dropped_are_noticed_in_photographs():
    shown = [plate._replace(text=f"00{at + 11}7") for at, plate in enumerate(plates(10, 0))]
    write_typed("photos", shown)
    write_labels("photos", [[f"{at}.jpg", p.text[2:]] for at, p in enumerate(shown)], COLUMNS[:2])
    assert "dropped the leading zeros" in succeeds("convert photos --out records").stderr


@pytest.mark.parametrize(
    ("max_degrees", "first_corner"),
    [(180, lambda at: 0), (15, lambda at: 2), (15, lambda at: at)],
    ids=["turned texts", "listed from the bottom right", "listed from any corner"],
)
def test_crops_are_upright_whichever_corner_a_tool_lists_first(max_degrees, first_corner):
    write_streets("photos", 12, max_degrees=max_degrees)
    rows = [[row[name] for name in COLUMNS] for row in read_csv("photos/labels.csv")]
    rows = [[*r[:2], *np.roll(r[2:], -2 * first_corner(at))] for at, r in enumerate(rows)]
    write_labels("photos", rows)
    crops = glyphline.convert("photos", "records", color=False)
    for at, plate in enumerate(plates(12, 0, max_degrees)):
        pixels = crops[f"{at}.jpg"].pixels[..., 0]
        level = street(Plate(plate.text)).crop((187, 154, 293, 186)).convert("L")
        assert np.corrcoef(pixels.ravel(), np.ravel(level.resize(pixels.shape[::-1])))[0, 1] > 0.6


def test_a_photograph_without_a_box_is_no_crop_but_a_crop_still_is():
    write_streets("photos", 30)
    rows = [[row[name] for name in COLUMNS] for row in read_csv("photos/labels.csv")]
    street(Plate("70707")).crop((187, 154, 293, 186)).save("photos/crop.png")
    unboxed = [[*row[:2], *[""] * 8] for row in [*rows[12:], ["crop.png", "70707"]]]
    write_labels("photos", rows[:12] + unboxed)
    succeeds("convert photos --out records")
    assert {text.key for _, each in stored() for text in each.unboxed} == {r[0] for r in rows[12:]}
    assert [text.key for _, each in stored() for text in each.texts if text.is_crop] == ["crop.png"]


def test_labelled_photographs_are_not_unlabelled_too_and_a_fixed_cameras_are_no_copies():
    write_typed("photos", plates(20, 0), 10)
    for at, plate in enumerate(plates(3, 7)):
        write(f"photos/new-{at}.jpg", jpeg(street(plate)))
    succeeds("convert photos --out records -S convert.unlabelled=photos")
    kept = read_photographs(
        Manifest.load(Path("records")).unlabelled.checked_shards(Path("records"))
    )
    assert sorted(each.key for each in kept) == ["new-0.jpg", "new-1.jpg", "new-2.jpg"]


def test_a_limit_takes_photographs_of_every_split_alike():
    write_streets("photos", 1)
    (row,) = (list(row.values()) for row in read_csv("photos/labels.csv"))
    for number in range(1, 200):
        write(f"photos/{number}.jpg", Path("photos/0.jpg").read_bytes())
    write_labels("photos", [[f"{number}.jpg", row[1], *row[2:]] for number in range(200)])
    keys = [record.key for record in glyphline.convert("photos", "records", limit=20)]
    assert len(keys) == 20
    assert sum(split_at(position(key), 0.1, 0.1) == "train" for key in keys) >= 12


def test_labels_that_were_confirmed_in_bulk_do_not_empty_the_validation_split():
    names = sorted((f"{number}.jpg" for number in range(16)), key=position)
    write_typed("photos", shown := plates(16, 0))
    rows = [[name, shown[int(name[:-4])].text, "bulk" * (at > 12)] for at, name in enumerate(names)]
    write_labels("photos", rows, ["image", "text", "label_source"])
    succeeds("convert photos --out records")
    assert splits_in("records")[names[12]] == "val"
