"""Whatever a standard writer writes reads back as it was, and no bytes give a traceback."""

import base64
import csv
import io
import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import idx_bytes, write
from wire import field, minidb

from glyphline import GlyphlineError
from glyphline.core.quiet_tensorflow import tf
from glyphline.files.spreadsheets import write_csv
from glyphline.images.samples import SkipReason
from glyphline.pipeline.convert.settings import ConvertSettings
from glyphline.records.caffe_values import decode_value, encode_tensors
from glyphline.records.databases import read_minidb
from glyphline.records.tfrecord import encode_example, read_examples
from glyphline.sources.detect import open_source
from glyphline.sources.entry import Entry, OpenFiles
from glyphline.sources.readers.idx import read_idx

seeded = settings(
    max_examples=200,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)

NAMES = ["1.png", "a b.png", "sub/é.JPG", "x,y.png", "#2.png", "logo@2x.png"]
SYMBOLS = "01aZé汉 ,;|\"'#=+-.:\\/{}[]"
texts = st.text(SYMBOLS, min_size=1, max_size=6).map(str.strip).filter(bool)
plain_texts = texts.filter(lambda text: not text.startswith(("'", '="')))  # these are guards
line_ends = st.sampled_from(["\n", "\r\n", "\r"])
encodings = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"])


def labelled(texts):
    return st.dictionaries(st.sampled_from(NAMES), texts, min_size=1)


@pytest.fixture(autouse=True)
def _files():
    for name in NAMES:
        write(name, b"")


def samples_of(path):
    with OpenFiles() as opened:
        return list(open_source(Path(path), ConvertSettings(), opened).samples())


def labels_of(path):
    samples = samples_of(path)
    assert not [sample.image for sample in samples if isinstance(sample.image, SkipReason)]
    return {sample.key: sample.text for sample in samples}


@seeded
@given(
    labelled(plain_texts),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([[], [("image", "text")], [("My labels",), (), ("File name", "Label")]]),
    st.sampled_from([1, -1]),
    line_ends,
    encodings,
)
def test_delimited_files(labels, separator, quoting, top, order, line_end, encoding):
    writer = csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting)
    writer.writerows(row[::order] for row in [*top, *labels.items()])
    content = text.getvalue().replace("\r\n", line_end)
    assert labels_of(write("labels.csv", content, encoding)) == labels


@seeded
@given(labelled(texts))
def test_our_own_csv_files(labels):
    write_csv(Path("labels.csv"), ("image", "text"), labels.items())
    assert labels_of("labels.csv") == labels


@seeded
@given(labelled(plain_texts.filter(lambda t: t[0] not in ',;|":=-')), line_ends, encodings)
def test_lists(labels, line_end, encoding):
    content = line_end.join(f"{name} {text}" for name, text in labels.items())
    assert labels_of(write("labels.txt", content, encoding)) == labels


@seeded
@given(labelled(texts), st.integers(0, 4), st.booleans(), encodings)
def test_json_files(labels, shape, escaped, encoding):
    objects = [{"text": text, "image": name} for name, text in labels.items()]
    documents = [[labels], [objects], [list(labels.items())], [{"data": objects}], objects][shape]
    content = "\n".join(json.dumps(one, ensure_ascii=escaped) for one in documents)
    assert labels_of(write("labels.json", content, encoding)) == labels


@seeded
@given(
    st.lists(st.tuples(st.sampled_from(NAMES), st.integers(0, 999)), min_size=1),
    st.booleans(),
    st.booleans(),
    line_ends,
    encodings,
)
def test_map_files(rows, keyed, inline, line_end, encoding):
    lines, expected = [], []
    for at, (name, number) in enumerate(rows):
        image = name.encode() * 9
        cells = [number, base64.b64encode(image).decode()] if inline else [name, number]
        lines.append("\t".join(map(str, [f"k{at}"] * keyed + cells)))
        expected.append(
            (f"k{at}" if keyed else str(at), str(number), image if inline else Entry(name))
        )
    samples = samples_of(write("a_map.txt", line_end.join(lines), encoding))
    assert [sample[:3] for sample in samples] == expected


@seeded
@given(
    st.lists(st.sampled_from([*NAMES, *SYMBOLS, "\n", "\t", "\0", "text", "@/", "...", "null"])),
    st.sampled_from(["a.csv", "a.json", "a_map.txt"]),
    st.binary(max_size=2),
)
def test_any_text_reads_or_is_refused(parts, name, stray):
    with suppress(GlyphlineError):
        keys = [sample.key for sample in samples_of(write(name, "".join(parts).encode() + stray))]
        assert len(keys) == len(set(keys))


json_values = st.recursive(
    st.sampled_from([*NAMES[:2], "a", 1, None, True]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["1.png", "text", "train", "columns", "data"]), inner)
    ),
)


@seeded
@given(json_values)
def test_any_json_reads_or_is_refused(value):
    with suppress(GlyphlineError):
        assert all(isinstance(s.text, str) for s in samples_of(write("a.json", json.dumps(value))))


features = st.dictionaries(
    st.text("abc_", min_size=1), st.binary() | st.integers(-(2**63), 2**63 - 1), min_size=1
)


@seeded
@given(st.lists(features, min_size=1, max_size=3), st.data())
def test_tfrecords_equal_tensorflows_and_any_damage_shows(examples, data):
    with tf.io.TFRecordWriter("theirs") as writer:
        for values in examples:
            message = tf.train.Example()
            for name, value in values.items():
                one = message.features.feature[name]
                (one.bytes_list if isinstance(value, bytes) else one.int64_list).value.append(value)
            writer.write(message.SerializeToString(deterministic=True))
    content = bytearray(Path("theirs").read_bytes())
    assert b"".join(map(encode_example, examples)) == content
    assert list(read_examples(io.BytesIO(content), "x")) == examples
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    with suppress(GlyphlineError):
        assert None in list(read_examples(io.BytesIO(content), "x"))


@seeded
@given(st.lists(st.tuples(st.binary(min_size=1), st.binary()), min_size=1), st.data())
def test_minidbs_read_whole_or_up_to_a_record(pairs, data):
    content = minidb(pairs)
    assert list(read_minidb(io.BytesIO(content), "x")) == pairs
    cut = content[: data.draw(st.integers(0, len(content)))]
    with suppress(GlyphlineError):
        assert minidb(read_minidb(io.BytesIO(cut), "x")) == cut


@seeded
@given(
    st.integers(4, 9),
    st.integers(4, 9),
    st.sampled_from([1, 3]),
    st.booleans(),
    st.integers(0, 999),
)
def test_tensors_round_trip(height, width, channels, channel_first, number):
    pixels = np.random.default_rng(number).integers(0, 256, (height, width, channels), np.uint8)
    image, text = decode_value(encode_tensors(pixels, number, channel_first))
    assert (image.tolist(), text) == (pixels.tolist(), str(number))


messages = st.recursive(
    st.binary(max_size=4) | st.integers(0, 3),
    lambda inner: st.lists(st.builds(field, st.integers(1, 7), inner)).map(b"".join),
)


@pytest.mark.slow
@seeded
@given(messages.filter(lambda value: isinstance(value, bytes)))
def test_any_database_value_is_an_image_or_a_flaw(value):
    assert isinstance(decode_value(value)[0], SkipReason | bytes | np.ndarray)


@seeded
@given(st.tuples(*[st.integers(1, 5)] * 3), st.data())
def test_idx_files_read_whole_or_not_at_all(shape, data):
    values = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    content = idx_bytes(values)
    assert np.array_equal(read_idx(Entry.of(write("idx", content)), 3), values)
    with pytest.raises(GlyphlineError):
        read_idx(Entry.of(write("idx", content[: data.draw(st.integers(0, len(content) - 1))])), 3)
