import gzip
import struct
from pathlib import Path

import numpy as np
import pytest
from support import (
    idx_bytes,
    labels_in,
    plain_records,
    read_json,
    refused,
    run,
    snapshot,
    succeeds,
    unpack_idx,
    write,
    write_idx,
    zipped,
)

from glyphline.records import shards

IMAGES, LABELS = Path("raw/train-images-idx3-ubyte"), Path("raw/train-labels-idx1-ubyte")


def assert_holds(stored, part, images, labels):
    assert sorted(stored) == [f"{part}/{index:08}" for index in range(len(labels))]
    texts, pixels = zip(*(stored[key] for key in sorted(stored)), strict=True)
    assert list(texts) == [str(label) for label in labels]
    assert np.array_equal(np.stack(pixels), images.reshape(-1, 28, 28, 1))


def test_digits_convert_one_for_one_and_the_test_set_stays_the_test_set(monkeypatch):
    monkeypatch.setattr(shards, "RECORDS_PER_SHARD", 16)
    train, test = write_idx("raw", "train", 200), write_idx("raw", "t10k", 40, seed=1)
    succeeds("convert raw --out out")
    assert_holds(plain_records("out", "test"), "t10k", *test)
    assert_holds(plain_records("out", "train") | plain_records("out", "val"), "train", *train)
    assert list(labels_in("out", "test")) == sorted(labels_in("out", "test"))
    assert len(list(Path("out").glob("test-*.tfrecord"))) == 3
    manifest = read_json("out/dataset.json")
    assert (manifest["format_version"], manifest["alphabet"]) == (2, "0123456789")
    assert manifest["counts"] == {s: len(labels_in("out", s)) for s in ("train", "val", "test")}
    assert 10 < manifest["counts"]["val"] < 35


@pytest.mark.slow
def test_real_mnist_converts_digit_for_digit(public_data):
    succeeds("convert {}", public_data / "mnist")
    rest = plain_records("data/records", "train") | plain_records("data/records", "val")
    for part, stored in ("t10k", plain_records("data/records", "test")), ("train", rest):
        images = unpack_idx(public_data / f"mnist/{part}-images-idx3-ubyte.gz", 16)
        labels = unpack_idx(public_data / f"mnist/{part}-labels-idx1-ubyte.gz", 8)
        assert_holds(stored, part, images, labels)


def test_a_limit_takes_the_first_digits_of_each_file_in_proportion():
    write_idx("raw", "train", 120), write_idx("raw", "t10k", 20, seed=1)
    succeeds("convert raw --out out -S convert.limit=70")
    expected = {f"train/{n:08}" for n in range(60)} | {f"t10k/{n:08}" for n in range(10)}
    assert set(labels_in("out")) == expected


@pytest.mark.parametrize(
    ("rename", "pack"),
    [
        (lambda name: f"{name}.gz", gzip.compress),
        (lambda name: f"{name}.gz", bytes),
        (lambda name: name, gzip.compress),
        (lambda name: name.replace("-idx", ".idx"), bytes),
    ],
    ids=["gzipped", "unpacked by a browser", "gzipped without the suffix", "dotted"],
)
def test_names_and_packing_make_no_difference(rename, pack):
    expected = write_idx("raw", "train", 30)
    for path in IMAGES, LABELS:
        content = path.read_bytes()
        path.unlink()
        path.with_name(rename(path.name)).write_bytes(pack(content))
    succeeds("convert raw --out out")
    assert_holds(plain_records("out"), "train", *expected)


def test_one_file_stands_for_its_pair():
    expected = write_idx("raw", "train", 30)
    write_idx("raw", "t10k", 5)
    succeeds("convert {} --out out", IMAGES)
    assert_holds(plain_records("out"), "train", *expected)


def test_another_process_writes_the_same_bytes():
    write_idx("raw", "train", 50)
    succeeds("convert raw --out first")
    run("glyphline", "convert", Path("raw").resolve(), "--out", "second")
    assert snapshot("first") == snapshot("second")


@pytest.mark.parametrize(
    ("path", "corrupt", "message"),
    [
        (IMAGES, lambda good: b"\0\0\x08\x01" + good[4:], "magic number is 2049, not 2051"),
        (LABELS, lambda good: b"PK\3\4" + good[4:], "not an IDX labels file"),
        (IMAGES, lambda good: good[:-1], "truncated: it holds 15,679 of the 15,680"),
        (IMAGES, lambda good: good[:9], "header is incomplete"),
        (LABELS, lambda good: b"", "header is incomplete"),
        (IMAGES, lambda good: good + b"\0", "more values than its header"),
        (IMAGES, lambda good: gzip.compress(good)[:-30], "truncated gzip"),
        (IMAGES, lambda good: gzip.compress(good)[:-8] + bytes(8), "damaged or truncated gzip"),
        (IMAGES, lambda good: b"\n<!DOCTYPE html><h1>403</h1>", "a web page"),
        (IMAGES, lambda good: good[:4] + b"\x7f" * 12, "past the limit"),
        (LABELS, lambda good: idx_bytes(np.zeros(19, np.uint8)), "holds 19 labels"),
    ],
)
def test_a_bad_file_is_named_and_the_earlier_output_stays(path, corrupt, message):
    write_idx("raw", "train", 20)
    succeeds("convert raw --out out")
    before = snapshot("out")
    path.write_bytes(corrupt(path.read_bytes()))
    error = refused("convert raw --out out")
    assert message in error
    assert str(path) in error
    assert snapshot("out") == before


def test_images_without_labels_are_refused():
    write_idx("raw", "train", 20)
    LABELS.unlink()
    assert f"{IMAGES} has no labels file" in refused("convert raw")


def test_emnist_is_transposed_and_named_by_its_mapping():
    images, labels = write_idx("raw", "emnist-letters-train", 30)
    write(
        "raw/emnist-letters-mapping.txt", "".join(f"{n} {65 + n} {97 + n}\r\n" for n in range(10))
    )
    assert "transposed" in succeeds("convert raw --out out").stderr
    stored = [record for _, record in sorted(plain_records("out").items())]
    assert [text for text, _ in stored] == ["ABCDEFGHIJ"[label] for label in labels]
    assert np.array_equal([pixels[..., 0] for _, pixels in stored], images.transpose(0, 2, 1))
    succeeds("convert raw --out out -S convert.transpose=false")
    assert np.array_equal(
        plain_records("out")["emnist-letters-train/00000000"][1][..., 0], images[0]
    )


def test_one_of_several_emnist_sets_must_be_chosen():
    for name, start in ("digits", 48), ("letters", 65):
        write_idx("raw", f"emnist-{name}-train", 30)
        write(f"raw/emnist-{name}-mapping.txt", "".join(f"{n} {start + n}\n" for n in range(10)))
    assert "several data sets" in refused("convert raw")
    succeeds("convert raw --out out -S convert.labels=emnist-letters-*")
    assert read_json("out/dataset.json")["alphabet"] == "ABCDEFGHIJ"


def test_qmnist_labels_are_the_first_column_of_a_table():
    images, labels = write_idx("raw", "qmnist-train", 30)
    Path("raw/qmnist-train-labels-idx1-ubyte").unlink()
    table = np.column_stack([labels, np.full((30, 7), 70_000)]).astype(">i4")
    content = struct.pack(">4B2i", 0, 0, 0x0C, 2, 30, 8) + table.tobytes()
    write("raw/qmnist-train-labels-idx2-int.gz", gzip.compress(content))
    succeeds("convert {} --out out", zipped("raw.zip", "raw"))
    assert_holds(plain_records("out"), "qmnist-train", images, labels)


def test_an_alphabet_names_the_classes_unless_it_only_orders_digits():
    _, labels = write_idx("raw", "train", 30)
    for alphabet, names in ("9876543210", "0123456789"), ("abcdefghij", "abcdefghij"):
        succeeds(f"convert raw --out out -S convert.alphabet={alphabet}")
        assert [text for _, text in sorted(labels_in("out").items())] == [names[n] for n in labels]
