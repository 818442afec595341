"""A database's values: Caffe's `Datum`, and Caffe2's `TensorProtos`. Both keep colour as BGR."""

import math
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from glyphline.images.decoding import Pixels
from glyphline.images.samples import SkipReason
from glyphline.records.tfrecord import message_classes

_MESSAGES = message_classes(
    {
        "Datum": [
            *("int32 channels 1", "int32 height 2", "int32 width 3", "bytes data 4"),
            *("int32 label 5", "repeated float float_data 6", "bool encoded 7"),
        ],
        "TensorProto": [
            *("repeated int64 dims 1", "int32 data_type 2", "packed float float_data 3"),
            *("packed int32 int32_data 4", "bytes byte_data 5", "repeated bytes string_data 6"),
        ],
        "TensorProtos": ["repeated TensorProto protos 1"],
    }
)
_INT32, _BYTE = 2, 3
_FIRST_FIELD_IS_A_MESSAGE = b"\x0a"  # as in TensorProtos; a Datum's is a number
_CHANNEL_COUNTS = (1, 3)

NOT_AN_IMAGE = "the record holds no image with a class"


def decode_value(value: bytes) -> tuple[Pixels | bytes | SkipReason, str]:
    """The pixels or image file in `value`, and its class."""
    try:
        if value.startswith(_FIRST_FIELD_IS_A_MESSAGE):
            return _from_tensors(_MESSAGES["TensorProtos"].FromString(value).protos)
        return _from_datum(_MESSAGES["Datum"].FromString(value))
    except DecodeError:
        return SkipReason(NOT_AN_IMAGE, "it is neither a Datum nor a TensorProtos"), ""


def encode_tensors(pixels: Pixels, number: int, channel_first: bool) -> bytes:
    bgr = pixels[..., ::-1].transpose((2, 0, 1) if channel_first else (0, 1, 2))
    tensors = _MESSAGES["TensorProtos"]()
    tensors.protos.add(dims=bgr.shape, data_type=_BYTE, byte_data=bgr.tobytes())
    tensors.protos.add(data_type=_INT32, int32_data=[number])
    return bytes(tensors.SerializeToString())


def _from_datum(datum: Any) -> tuple[Pixels | bytes | SkipReason, str]:
    if not datum.HasField("label"):
        return SkipReason(NOT_AN_IMAGE, "it has no label"), ""
    if datum.encoded:
        return datum.data, str(datum.label)
    values = np.frombuffer(datum.data, np.uint8) if datum.data else np.array(datum.float_data)
    return _pixels(values, [datum.channels, datum.height, datum.width], True), str(datum.label)


def _from_tensors(tensors: Any) -> tuple[Pixels | bytes | SkipReason, str]:
    if len(tensors) < 2 or len(tensors[1].int32_data) != 1:
        return SkipReason(NOT_AN_IMAGE, "its second tensor is not one integer"), ""
    image, label = tensors[0], str(tensors[1].int32_data[0])
    if len(image.string_data) == 1:
        return image.string_data[0], label
    if image.byte_data:
        values: NDArray[Any] = np.frombuffer(image.byte_data, np.uint8)
    else:
        values = np.array(image.int32_data or image.float_data)
    dims = [*image.dims, 1] if len(image.dims) == 2 else list(image.dims)
    return _pixels(values, dims, bool(dims) and dims[-1] not in _CHANNEL_COUNTS), label


def _pixels(values: NDArray[Any], dims: list[int], channel_first: bool) -> Pixels | SkipReason:
    fits = len(dims) == 3 and min(dims) > 0 and math.prod(dims) == values.size
    if not fits or dims[0 if channel_first else 2] not in _CHANNEL_COUNTS:
        return SkipReason(NOT_AN_IMAGE, f"it has {values.size:,} numbers in the shape {dims}")
    if values.dtype != np.uint8:
        if not 0 <= values.min() <= values.max() <= 255:
            return SkipReason("the pixels are not between 0 and 255")
        scale = 255 if values.dtype.kind == "f" and values.max() <= 1 else 1
        values = (values * scale).round().astype(np.uint8)
    return values.reshape(dims).transpose((1, 2, 0) if channel_first else (0, 1, 2))[..., ::-1]
