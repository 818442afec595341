"""Caffe's databases. The values are written out by hand, so that no test leans on our schema."""

import struct
import sys
from pathlib import Path

import lmdb
import numpy as np
import pytest
from support import plain_records, refused, snapshot, splits_in, succeeds, write, zipped
from wire import field, minidb

RGB = np.random.default_rng(0).integers(0, 256, (3, 8, 6, 3), np.uint8)
BGR = RGB[..., ::-1]
PLANES = BGR.transpose(0, 3, 1, 2)


def datum(planes, label):
    sizes = b"".join(field(number, size) for number, size in enumerate(planes.shape, 1))
    return sizes + field(4, planes.tobytes()) + field(5, label)


def tensors(pixels, label, kind=3, number=5):
    dims = b"".join(field(1, size) for size in pixels.shape)
    image = dims + field(2, kind) + field(number, pixels.tobytes())
    return field(1, image) + field(1, field(2, 2) + field(4, bytes([label])))


def store(kind, name, values):
    pairs = [(b"%08d" % index, value) for index, value in enumerate(values)]
    if kind == "minidb":
        return write(f"{name}.minidb", minidb(pairs))
    Path(name).mkdir(parents=True)
    if kind == "lmdb":
        with lmdb.open(name) as database, database.begin(write=True) as transaction:
            transaction.cursor().putmulti(pairs)
    else:
        with pytest.importorskip("plyvel").DB(name, create_if_missing=True) as database:
            for pair in pairs:
                database.put(*pair)
    return Path(name)


def assert_reads(source):
    succeeds("convert {} --out out -S convert.color=true -S convert.alphabet=xyz", source)
    texts, pixels = zip(*(one for _, one in sorted(plain_records("out").items())), strict=True)
    assert texts == ("x", "y", "z")
    assert np.array_equal(pixels, RGB)


@pytest.mark.parametrize("kind", ["leveldb", "lmdb", "minidb"])
def test_a_database_is_read_in_a_zip_too_and_never_written_to(kind):
    source = store(kind, "set/db", map(datum, PLANES, range(3)))
    before = snapshot("set")
    for named in source, "set", zipped("set.zip", "set"):
        assert_reads(named)
    assert snapshot("set") == before


@pytest.mark.parametrize(
    "encode",
    [
        lambda n: tensors(BGR[n], n),
        lambda n: tensors(PLANES[n], n),
        lambda n: tensors((PLANES[n] / 255).astype("<f4"), n, kind=1, number=3),
    ],
    ids=["channel-last", "channel-first", "floats"],
)
def test_caffe2s_tensors(encode):
    assert_reads(store("minidb", "db", map(encode, range(3))))


def test_a_datum_may_hold_an_image_file():
    files = [b"P6 6 8 255\n" + pixels.tobytes() for pixels in RGB]
    values = [field(4, file) + field(5, n) + field(7, 1) for n, file in enumerate(files)]
    assert_reads(store("minidb", "db", values).rename("no-suffix"))


def test_databases_named_by_split_keep_it():
    for split, planes in zip(("train", "val", "test"), PLANES, strict=True):
        store("lmdb", f"set/chars_{split}_lmdb", [datum(planes, 12)])
    assert "Classes above 9" in succeeds("convert set --out out").stderr
    assert splits_in("out") == {f"chars_{s}_lmdb/00000000": s for s in ("train", "val", "test")}


def test_records_that_are_not_images_are_refused():
    source = store("minidb", "db", [tensors(np.ones(4, "<f4"), 1, kind=1, number=3)])
    assert "not images with a class. In the first record, it has 4 numbers" in refused(
        "convert {}", source
    )


@pytest.mark.parametrize(
    ("kind", "file"), [("minidb", "db.minidb"), ("lmdb", "db/data.mdb"), ("leveldb", "db/CURRENT")]
)
def test_a_database_that_is_cut_short_is_refused(kind, file):
    source = store(kind, "db", [datum(PLANES[0], 1)] * 500)
    content = Path(file).read_bytes()
    write(file, content[: len(content) // 2 + 1])
    assert "damaged" in refused("convert {}", source)


def test_a_length_past_the_limit_is_refused_unread():
    write("db.minidb", struct.pack("<ii", 1, 2**31 - 1) + b"k")
    assert "damaged" in refused("convert db.minidb")


def test_a_missing_driver_is_named(monkeypatch):
    source = store("lmdb", "db", [datum(PLANES[0], 1)])
    monkeypatch.setitem(sys.modules, "lmdb", None)
    assert "glyphline[caffe]. Run `pip install lmdb`" in refused("convert {}", source)
