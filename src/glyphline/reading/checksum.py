"""The checksum of a model file: the SHA-256 of the file without the entry that states it."""

import hashlib

KEY = "glyphline_sha256"

# The entry in protobuf: field 14 of the model, of 84 bytes, with a key of 16 and a value of 64.
_ENTRY_START = b"\x72\x54\x0a\x10" + KEY.encode() + b"\x12\x40"
_DIGITS = 64


def is_intact(content: bytes) -> bool | None:
    """None if it states no checksum, as files of earlier releases do not."""
    if (start := content.rfind(_ENTRY_START)) < 0:
        return None
    end, whole = start + len(_ENTRY_START) + _DIGITS, memoryview(content)
    digest = hashlib.sha256(whole[:start])
    digest.update(whole[end:])
    return digest.hexdigest().encode() == content[end - _DIGITS : end]
