"""TFRecord files of `tf.train.Example`s, read and written without TensorFlow.

Importing it takes longer than converting most data sets. A record is its length, a checksum, its
bytes and another checksum.
"""

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any, TypeAlias

import google_crc32c
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from glyphline.core.errors import GlyphlineError

Features: TypeAlias = Mapping[str, bytes | int]

_Field = descriptor_pb2.FieldDescriptorProto
_MAX_RECORD_BYTES = 2**28
_HEADER = struct.Struct("<8s4s")


def is_tfrecord(start: bytes) -> bool:
    return len(start) >= _HEADER.size and _checksum(start[:8]) == start[8 : _HEADER.size]


def encode_example(features: Features) -> bytes:
    """One whole record, ready to be appended to a file."""
    example = _Example()
    by_name = example.features.feature
    for name, value in features.items():
        if isinstance(value, bytes):
            by_name[name].bytes_list.value.append(value)
        else:
            by_name[name].int64_list.value.append(value)
    # Without `deterministic`, the features come in another order in each process.
    body = example.SerializeToString(deterministic=True)
    length = len(body).to_bytes(8, "little")
    return b"".join((length, _checksum(length), body, _checksum(body)))


def read_examples(file: IO[bytes], name: object) -> Iterator[Features | None]:
    """From the file's position on. None stands for a record whose own bytes are damaged."""
    while header := file.read(_HEADER.size):
        if not is_tfrecord(header):
            raise GlyphlineError(f"{name} is damaged, or is not an uncompressed TFRecord file.")
        length = int.from_bytes(header[:8], "little")
        if length > _MAX_RECORD_BYTES:
            raise GlyphlineError(f"{name} holds a record past the limit of 256 MiB.")
        body, checksum = file.read(length), file.read(4)
        if len(checksum) < 4:
            raise GlyphlineError(f"{name} is cut short. Copy it again.")
        yield _features(body) if checksum == _checksum(body) else None


def message_classes(schema: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """Protocol buffer classes from a few lines of schema, so that no generated code is needed.

    Each field reads `[repeated|packed|map] TYPE NAME NUMBER`. A map's keys are strings.
    """
    file = descriptor_pb2.FileDescriptorProto(name="schema.proto")
    for name, fields in schema.items():
        message = file.message_type.add(name=name)
        for field in fields:
            _add_field(message, *reversed(field.split()))
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {one: message_factory.GetMessageClass(pool.FindMessageTypeByName(one)) for one in schema}


def _add_field(message: Any, number: str, name: str, kind: str, shape: str = "") -> None:
    if shape == "map":
        entry = message.nested_type.add(name=f"{name.title()}Entry")
        entry.options.map_entry = True
        _add_field(entry, "1", "key", "string")
        _add_field(entry, "2", "value", kind)
        kind = entry.name
    label = _Field.LABEL_REPEATED if shape else _Field.LABEL_OPTIONAL
    field = message.field.add(name=name, number=int(number), label=label)
    if kind.islower():
        field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    else:
        field.type, field.type_name = _Field.TYPE_MESSAGE, kind
    if shape == "packed":
        field.options.packed = True


def _features(body: bytes) -> Features | None:
    try:
        by_name = _Example.FromString(body).features.feature
    except DecodeError:
        return None
    lists = ((name, f.bytes_list.value or f.int64_list.value) for name, f in by_name.items())
    return {name: values[0] for name, values in lists if values}


def _checksum(data: bytes) -> bytes:
    crc: int = google_crc32c.value(data)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


_Example = message_classes(
    {
        "BytesList": ["repeated bytes value 1"],
        "Int64List": ["packed int64 value 1"],
        "Feature": ["BytesList bytes_list 1", "Int64List int64_list 3"],
        "Features": ["map Feature feature 1"],
        "Example": ["Features features 1"],
    }
)["Example"]
