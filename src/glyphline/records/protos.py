"""Protocol buffer classes from a few lines of schema, so that no generated code is needed."""

from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto


def message_classes(schema: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """Each field reads `[repeated|packed|map] TYPE NAME NUMBER`. A map's keys are strings."""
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
