from pathlib import Path

import numpy as np
import pytest
from support import plain_records, refused, skipped_in, splits_in, succeeds, write

from glyphline.core.quiet_tensorflow import tf

DEFAULT = "abcdefghijklmnpqrstuvwxyz123456789ABCDEFGHIJKLMNPQRSTUVWXYZ"
PIXELS = np.random.default_rng(0).integers(0, 256, (2, 12, 30))


def example(pixels, text, alphabet=DEFAULT, **changes):
    label = np.eye(len(alphabet), dtype=np.uint8)[[alphabet.index(symbol) for symbol in text]]
    values = {"image_raw": pixels.astype("<i2").tobytes(), "label_raw": label.tobytes()}
    message = tf.train.Example()
    for name, value in (values | {"height": 12, "width": 30} | changes).items():
        feature = message.features.feature[name]
        (feature.bytes_list if isinstance(value, bytes) else feature.int64_list).value.append(value)
    return message.SerializeToString()


def records_file(name, *examples):
    Path(name).parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(name) as writer:
        for one in examples:
            writer.write(one)
    return Path(name)


def test_records_in_the_default_alphabet_keep_their_pixels_and_splits():
    records_file("set/train.tfrecords", example(PIXELS[0], "ap1AZ"))
    records_file("set/valid.tfrecords", example(PIXELS[1], "zz999"))
    succeeds("convert set --out out -S convert.test_fraction=0")
    stored = plain_records("out")
    assert [stored[key][0] for key in sorted(stored)] == ["ap1AZ", "zz999"]
    assert np.array_equal([stored[key][1][..., 0] for key in sorted(stored)], PIXELS)
    assert splits_in("out") == {
        "train.tfrecords/00000000": "train",
        "valid.tfrecords/00000000": "val",
    }


def test_another_alphabet_is_asked_for_by_its_size():
    records_file("by-content", example(PIXELS[0], "007", "9876543210"))
    assert "10 classes, and the default alphabet has 59" in refused("convert by-content")
    assert "convert.alphabet has 5" in refused("convert by-content -S convert.alphabet=01234")
    succeeds("convert by-content --out out -S convert.alphabet=9876543210")
    assert [text for text, _ in plain_records("out").values()] == ["007"]


def test_bad_records_are_skipped_one_by_one():
    good = example(PIXELS[0], "ab")
    bad = (
        example(PIXELS[0], "ab", label_raw=bytes(118)),
        example(PIXELS[0], "ab", width=31),
        example(PIXELS[0] + 300, "ab"),
    )
    file = records_file("a.tfrecords", good, *bad, good)
    write(file, file.read_bytes()[:-1] + b"?")
    succeeds("convert a.tfrecords --out out -S convert.max_skipped=0.9")
    parts = ("not one-hot", "do not fit", "between 0 and 255", "damaged")
    assert all(p in reason for p, reason in zip(parts, skipped_in("out").values(), strict=True))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda good: good[:-9], "cut short"),
        (lambda good: b"\x1f\x8b" + good, "not an uncompressed TFRecord"),
    ],
)
def test_a_damaged_file_is_refused(corrupt, message):
    file = records_file("set/a.tfrecords", example(PIXELS[0], "ab"))
    write(file, corrupt(file.read_bytes()))
    assert message in refused("convert set")


def test_other_records_are_refused_by_their_features(project):
    assert "features are channels, height" in refused(
        "convert {}", project / "records/val-00000.tfrecord"
    )
