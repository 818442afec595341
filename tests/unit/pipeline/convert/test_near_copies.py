"""One photograph, resized, saved again or shot twice, lies in one split."""

import io
from collections import defaultdict

import numpy as np
import pytest
from PIL import Image, ImageFilter
from support import codes, render, skipped_in, splits_in, write, write_rows

import glyphline
from glyphline.pipeline.convert import near_copies


def photograph(text, seed):
    """The text, over uneven light of its own."""
    line = render(text, seed).resize((3 * (20 * len(text) + 12), 96), Image.Resampling.BICUBIC)
    light = np.random.default_rng(seed).integers(90, 256, (3, 8), np.uint8)
    light = Image.fromarray(light).resize(line.size, Image.Resampling.BICUBIC)
    return Image.fromarray((np.asarray(line) * (np.asarray(light) / 255)).astype(np.uint8))


def resaved(image, number):
    image.save(file := io.BytesIO(), "JPEG", quality=90 - 10 * number)
    return Image.open(file)


def resized(image, number):
    return image.resize([side * (3 + number) // 8 for side in image.size])


def next_frame(image, number):
    rng = np.random.default_rng(number)
    moved = image.rotate(
        rng.uniform(-1, 1), Image.Resampling.BICUBIC, translate=tuple(rng.uniform(-5, 5, 2))
    )
    values = np.asarray(moved.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1.5))))
    values = values * rng.uniform(0.85, 1) + rng.normal(0, 3, values.shape)
    return Image.fromarray(values.clip(0, 255).astype(np.uint8)[7:-7, 7:-7])


def converted(rows, out="records", **params):
    glyphline.convert(
        rows, out, ["key", "image", "text", *["split"] * (len(rows[0]) > 3)], **params
    )
    return splits_in(out)


def of_each_original(splits):
    found = defaultdict(set)
    for key, split in splits.items():
        found[key.partition("-")[0]].add(split)
    return found


@pytest.mark.parametrize("copy", [resaved, resized, next_frame])
def test_near_copies_share_a_split_and_no_other_image_moves(copy):
    originals = [(f"o{at}", photograph(text, at), text) for at, text in enumerate(codes(120))]
    others, copied = originals[:70], originals[70:]
    copies = [(f"{key}-{n}", copy(image, n), text) for key, image, text in copied for n in range(4)]
    splits = converted(others + copies)
    assert len(splits) == 270
    assert all(len(own) == 1 for own in of_each_original(splits).values())
    assert {splits[key] for key, *_ in copies} == {"train", "val", "test"}
    assert converted(others, "before").items() <= splits.items()
    assert converted((others + copies)[::-1], "reversed") == splits


def test_a_few_long_bursts_leave_no_split_empty():
    frames = [
        (f"o{at}-{n}", next_frame(photograph(text, at), n), text)
        for at, text in enumerate(codes(6))
        for n in range(40)
    ]
    splits = converted(frames)
    assert all(len(own) == 1 for own in of_each_original(splits).values())
    assert set(splits.values()) == {"train", "val", "test"}


def test_neither_a_fixed_camera_nor_a_shared_text_makes_copies(caplog):
    caplog.set_level("INFO", near_copies.log.name)
    scene, rows = photograph(" " * 12, 0).resize((640, 480)), []
    for number in range(60):
        (frame := scene.copy()).paste(render(f"{number:05}").resize((56, 16)), (300, 200))
        rows += [(f"f{number}", frame, f"{number:05}")]
        rows += [(f"s{number}", photograph("SAME", number), "SAME")]
    distinct = [(key, image, f"A{at}") for at, (key, image, _) in enumerate(rows)]
    assert converted(rows) == converted(distinct, "by pixels alone")


def test_a_copy_of_a_sources_test_image_is_not_trained_on():
    for at, text in enumerate(codes(20)):
        photograph(text, at).save(write(f"set/train/{text}.png", b""))
    resized(photograph(text, at), 1).save(write(f"set/test/{text}.jpg", b""))
    glyphline.convert("set", "records")
    reason = f"the same image is in another split: test/{text}.jpg"
    assert skipped_in("records") == {f"train/{text}.png": reason}


def test_near_copies_follow_a_row_that_is_marked_for_training():
    marked = [(f"o{at}", photograph(t, at), t, "train") for at, t in enumerate(codes(40))]
    copies = [(f"{key}-small", resized(image, 1), text, None) for key, image, text, _ in marked]
    assert list(converted(marked + copies).values()) == ["train"] * 80


def test_copies_of_a_photograph_with_boxes_share_its_split():
    rows = []
    for at, text in enumerate(codes(40)):
        (scene := Image.new("L", (400, 200), 128)).paste(photograph(text, at), (40, 60))
        for scale in 1, 2:
            scene.resize((400 // scale, 200 // scale)).save(write(f"set/o{at}-{scale}.jpg", b""))
            box = (number // scale for number in (40, 60, 376, 156))
            corners = dict(zip(("left", "top", "right", "bottom"), box, strict=True))
            rows.append({"image": f"o{at}-{scale}.jpg", "text": text} | corners)
    write_rows("set/labels.csv", rows)
    glyphline.convert("set", "records")
    assert len(splits := splits_in("records")) == 80
    assert all(len(own) == 1 for own in of_each_original(splits).values())


def test_each_image_is_compared_with_a_few_however_many_share_its_text(monkeypatch):
    real, pairs = near_copies._are_aligned, []
    monkeypatch.setattr(near_copies, "_are_aligned", lambda *two: pairs.append(0) or real(*two))
    rng = np.random.default_rng(0)
    pictures = [Image.fromarray(each) for each in rng.integers(0, 256, (600, 4, 12), np.uint8)]
    rows = [
        (f"o{at}-{height}", picture.resize((3 * height, height)), ("AA", "BB")[at % 2])
        for at, picture in enumerate(pictures)
        for height in (32, 40)
    ]
    splits = converted(rows, check_labels=False)
    assert all(len(own) == 1 for own in of_each_original(splits).values())
    assert 0 < len(pairs) < 20 * len(rows)


@pytest.mark.parametrize("scale", [1, 0.4])
def test_an_original_stays_put_when_a_copy_is_added_however_blurred(scale):
    small = [photograph(text, at).resize((94, 24)) for at, text in enumerate(codes(100))]
    rows = [
        (f"o{at}", image, text)
        for at, (image, text) in enumerate(zip(small, codes(100), strict=True))
    ]
    size = round(94 * scale), round(24 * scale)
    copies = [
        (f"{key}-copy", resaved(image.resize(size), 0), text) for key, image, text in rows[:60]
    ]
    splits = converted(rows + copies, height=24)
    assert all(len(own) == 1 for own in of_each_original(splits).values())
    assert converted(rows, "before").items() <= splits.items()
