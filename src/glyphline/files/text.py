"""Text files as people save them."""

import logging
import re

import chardet

from glyphline.core.errors import GlyphlineError

log = logging.getLogger(__name__)

_MARKED = ("utf-8-sig", "utf-16", "utf-32")  # by a byte order mark
UNICODE = ("ascii", "utf-8", "utf-16-le", "utf-16-be", *_MARKED)
# What Windows and its spreadsheets write. Labels are too unlike prose to choose among more.
_LIKELY = (*UNICODE, "cp1252", "cp1250", "cp1251", "gb18030", "big5", "cp932", "cp949")
# What misleads chardet gives way to a space. An even number of bytes goes, as UTF-16 has pairs.
_UNTELLING = re.compile(
    rb"([ -~\s]{40})[ -~\s](?:[ -~\s]{2})*+"  # long ASCII drowns a file's few other words
    rb"|(?<=[^\0]{16})\0"  # a stray NUL passes for UTF-16
    rb"|\x1a\Z"  # DOS's end mark makes a short file look binary
)


def encoding_of(data: bytes) -> str:
    telling, whole = _UNTELLING.sub(rb"\1 ", data), len(data) + 1
    found = chardet.detect(telling, max_bytes=whole, include_encodings=_LIKELY, compat_names=False)
    return found["encoding"] or "utf-8"


def decode_text(data: bytes, name: object, encoding: str | None = None) -> str:
    """`data` with `\\n` for each line end. `encoding` is the user's, for files without a mark."""
    found = encoding_of(data)
    chosen = encoding if encoding and found not in _MARKED else found
    try:
        text = data.decode(chosen)
    except UnicodeError as error:
        raise GlyphlineError(f"{name} is not {chosen} text. Save it as UTF-8.") from error
    if not encoding and found not in UNICODE:
        warn_of_guess(name, found, text)
    return with_plain_lines(text)


def with_plain_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "")


def warn_of_guess(name: object, encoding: str, text: str) -> None:
    word = re.search(r"\w{0,8}[^\0-\x7f]\S{0,8}", text)
    log.warning(
        "%s is not UTF-8. Read as %s, it holds %r. If that is wrong, save it as UTF-8, or for "
        "labels set convert.encoding.",
        *(name, encoding, word[0] if word else text[:20]),
    )
