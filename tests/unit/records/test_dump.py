from pathlib import Path

import numpy as np
import pytest
from support import read_csv, read_json, refused, snapshot, succeeds, write
from wire import field, minidb

import glyphline
from glyphline.core.quiet_tensorflow import tf

SPLITS = ("train", "val", "test")


def records(texts, channels=1):
    rng = np.random.default_rng(0)
    rows = [
        (rng.integers(0, 256, (8, 10, channels), np.uint8), text, SPLITS[number % 3])
        for number, text in enumerate(texts)
    ]
    return glyphline.convert(rows, "records", ["image", "text", "split"], color=channels == 3)


def contents(folder):
    return {
        split: sorted((one.text, one.pixels.tolist()) for one in glyphline.Dataset(folder, split))
        for split in SPLITS
    }


@pytest.mark.parametrize(
    ("options", "texts", "channels"),
    [
        ("folder", ["007", "NA", "a,b", '"q"', "=1+1", "'=x", "-12", "汉 字", "a/b", "# 1"], 3),
        ("onehot", ["007", "a字a", "bbb", "0 7"], 1),
        *(
            (f"{kind} {layout}", "z7字az7", channels)
            for kind in ("leveldb", "lmdb", "minidb")
            for layout, channels in (
                ("", 1),
                ("", 3),
                ("--channel-first", 1),
                ("--channel-first", 3),
            )
        ),
    ],
)
def test_each_format_round_trips(options, texts, channels):
    if "leveldb" in options:
        pytest.importorskip("plyvel")
    records(texts, channels)
    for _ in range(2):  # the second replaces the first
        succeeds(f"dump records --to {options}")
    succeeds(f"convert dump --out back -S convert.color={channels == 3}")
    assert contents("back") == contents("records")


def test_the_csv_keeps_formulas_from_running_and_all_else_as_it_is():
    records(["=1+1", "-12", "007"])
    assert "1 label(s) have ' before" in succeeds("dump records --to folder").stderr
    assert [row["text"] for row in read_csv("dump/labels.csv")] == ["'=1+1", "-12", "007"]


def test_tensorflow_reads_the_onehot_records_as_their_own_reader_does():
    (record,) = glyphline.Dataset(records(["ba", "ab", "cc"]).folder, "val")
    succeeds("dump records --to onehot")
    (raw,) = tf.data.TFRecordDataset("dump/valid.tfrecords")
    kinds = {"image_raw": tf.string, "label_raw": tf.string, "height": tf.int64, "width": tf.int64}
    one = tf.io.parse_single_example(
        raw, {n: tf.io.FixedLenFeature([], k) for n, k in kinds.items()}
    )
    image = tf.reshape(
        tf.io.decode_raw(one["image_raw"], tf.int16), [one["height"], one["width"], 1]
    )
    assert np.array_equal(image, record.pixels)
    assert tf.io.decode_raw(one["label_raw"], tf.uint8).numpy().tolist() == [1, 0, 0, 0, 1, 0]


@pytest.mark.parametrize(("option", "dims"), [("", (8, 10, 1)), ("--channel-first", (1, 8, 10))])
def test_a_minidb_has_caffe2s_very_bytes(option, dims):
    kept = list(glyphline.Dataset(records("7" * 9).folder, "test"))[:2]
    succeeds(f"dump records --to minidb --split test --limit 2 {option}")
    shape = b"".join(field(1, size) for size in dims)
    label = field(1, field(2, 2) + field(4, b"\7"))
    values = [
        field(1, shape + field(2, 3) + field(5, one.pixels.tobytes())) + label for one in kept
    ]
    assert Path("dump/test.minidb").read_bytes() == minidb(
        zip([b"00000000", b"00000001"], values, strict=True)
    )
    assert read_json("dump/dump.json")["counts"] == {"test": 2}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["leveldb", "lmdb"])
def test_a_database_takes_several_commits(kind):
    pytest.importorskip({"leveldb": "plyvel", "lmdb": "lmdb"}[kind])
    rng = np.random.default_rng(0)
    rows = [(rng.integers(0, 256, (8, 300), np.uint8), text, "val") for text in "0123456789" * 110]
    glyphline.convert(
        [(rows[0][0][::-1], "0", "train"), *rows], "records", ["image", "text", "split"]
    )
    succeeds(f"dump records --to {kind} --split val")
    assert len(glyphline.convert("dump", "back")) == 1100


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("onehot", "labels of one length"),
        ("lmdb", "one class for each image"),
        ("folder --channel-first", "applies only to leveldb"),
    ],
)
def test_labels_that_a_format_cannot_hold_are_refused(options, message):
    records(["a", "bb", "c"])
    assert message in refused(f"dump records --to {options}")
    assert [path.name for path in Path().iterdir()] == ["records"]


def test_a_users_file_in_an_earlier_dump_is_not_deleted():
    records("abc")
    succeeds("dump records --to folder")
    write("dump/train/mine.png", "mine")
    before = snapshot("dump")
    assert "holds train/mine.png" in refused("dump records --to folder")
    assert snapshot("dump") == before
