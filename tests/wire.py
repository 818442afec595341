"""Protocol buffer fields and minidb files, byte by byte."""

import struct


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, bytes):
        return varint(number << 3 | 2) + varint(len(value)) + value
    return varint(number << 3) + varint(value)


def minidb(pairs):
    return b"".join(struct.pack("<ii", len(key), len(value)) + key + value for key, value in pairs)
