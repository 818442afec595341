"""Reading the members of zip and tar archives, without unpacking them.

A tar is first repacked as a zip, because a compressed tar can only be read from its start.
"""

import errno
import logging
import lzma
import posixpath
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from glyphline.core.errors import GlyphlineError
from glyphline.core.progress import tracked
from glyphline.files.image_files import check_depth
from glyphline.files.text import UNICODE, encoding_of

log = logging.getLogger(__name__)

TAR_SUFFIXES = ".tar", ".tgz", ".tar.gz", ".tar.xz", ".txz", ".tar.bz2", ".tbz2"

_MAX_MEMBER_BYTES = 2**32
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, UnicodeDecodeError)
_MAX_TAR_GROWTH, _TAR_ALLOWANCE = 200, 2**26  # times its size, and bytes beyond that


class UnreadableFileError(GlyphlineError):
    """A file that cannot be read. `reason` says why, without naming it."""

    def __init__(self, name: object, reason: str) -> None:
        super().__init__(f"Cannot read {name}: {reason}.")
        self.reason = reason


class Archive:
    """A zip archive, with its members' names as their author saw them."""

    def __init__(self, file: IO[bytes], name: str, disk_path: str, encoding: str | None) -> None:
        self.name = name
        self.disk_path = disk_path  # of the outermost archive, if this one lies in another
        try:
            self._zip = zipfile.ZipFile(file)
        except (*_DAMAGE, NotImplementedError, ValueError) as error:
            raise UnreadableFileError(name, "it is not a zip archive, or is cut short") from error
        infos = [info for info in self._zip.infolist() if info.filename[-1:] not in "/\\"]
        self.members = dict(zip(_decoded_names(infos, encoding), infos, strict=True))
        if hidden := len(infos) - len(self.members):
            log.warning(
                "%d member(s) of %s are ignored, because a later member has the same name.",
                hidden,
                name,
            )
        check_depth(name, max((member.count("/") for member in self.members), default=0) - 1)
        self.folders = {""}
        for member in self.members:
            while (member := posixpath.dirname(member)) not in self.folders:
                self.folders.add(member)

    @contextmanager
    def open(self, member: str) -> Iterator[IO[bytes]]:
        name = f"{self.name}@/{member}"
        if not (info := self.members.get(member)):
            raise UnreadableFileError(name, "the archive has no such member")
        if info.flag_bits & _ENCRYPTED:
            raise UnreadableFileError(name, "the archive needs a password, so unpack it first")
        if info.file_size > _MAX_MEMBER_BYTES:
            raise UnreadableFileError(name, "it is past the limit of 4 GiB for an archive member")
        try:
            with self._zip.open(info) as file:
                yield file
        except NotImplementedError as error:
            raise UnreadableFileError(
                name, "its compression method is not supported, so unpack it first"
            ) from error
        except (*_DAMAGE, OSError) as error:
            # bzip2's complaint has no number, and a damaged offset makes an invalid seek.
            if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
                raise
            raise UnreadableFileError(name, "the archive is damaged there") from error


def repack_tar_as_zip(tar: IO[bytes], size: int, name: str, out: IO[bytes]) -> None:
    """Nothing is unpacked, so no member's name or link can lead anywhere."""
    room = _TAR_ALLOWANCE + _MAX_TAR_GROWTH * size
    try:
        with tarfile.open(fileobj=tar) as archive, zipfile.ZipFile(out, "w") as packed:
            for member in tracked(_newest_files(archive, room, name), "unpacking", None):
                if not (content := archive.extractfile(member)):
                    continue
                with packed.open(_tar_member_name(member), "w", force_zip64=True) as copy:
                    shutil.copyfileobj(content, copy)
            links = sum(not (each.isfile() or each.isdir()) for each in archive.getmembers())
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # such as a full disk
            raise
        raise UnreadableFileError(name, "it is not a tar archive, or is cut short") from error
    if links:
        log.warning("%d link(s) or special file(s) in %s are not read.", links, name)


def member_name(path: str) -> str:
    """With forward slashes, and never leading out of the archive."""
    return posixpath.normpath("/" + path.replace("\\", "/").lstrip("/"))[1:]


def _decoded_names(infos: list[zipfile.ZipInfo], encoding: str | None) -> Iterator[str]:
    """Without the UTF-8 flag, Python takes a name for code page 437, which few tools mean."""
    unflagged = {
        info.filename: info.filename.encode("cp437", "replace")
        for info in infos
        if not info.flag_bits & _UTF8_NAME and not info.filename.isascii()
        if b"up" not in info.extra  # the field in which a Unicode name may come as well
    }
    if (found := encoding_of(b"".join(name + b"\n" for name in unflagged.values()))) in UNICODE:
        encoding = "utf-8"
    elif not encoding:
        # Western Windows names members in its console's code page, not in that of its files.
        encoding = "cp850" if found == "cp1252" else found
        example = next(iter(unflagged.values())).decode(encoding, "replace")
        log.warning(
            "The archive's names are not UTF-8. Read as %s, which is a guess, one is %r. If that "
            "is wrong, set convert.encoding.",
            *(encoding, example),
        )
    for info in infos:
        raw = unflagged.get(info.filename)
        yield member_name(raw.decode(encoding, "surrogateescape") if raw else info.filename)


def _newest_files(archive: tarfile.TarFile, room: int, name: str) -> list[tarfile.TarInfo]:
    files = {}
    for member in archive:
        if (room := room - member.size - tarfile.BLOCKSIZE) < 0 or member.size > _MAX_MEMBER_BYTES:
            raise UnreadableFileError(
                name, f"it holds over {_MAX_TAR_GROWTH} times its size, or a file of over 4 GiB"
            )
        if member.isfile():
            files[_tar_member_name(member)] = member
    archive.fileobj.seek(archive.offset)  # `tarfile` takes a missing header for the end
    if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError
    return sorted(files.values(), key=lambda member: member.offset)


def _tar_member_name(member: tarfile.TarInfo) -> str:
    name = member_name(member.name).encode(errors="surrogateescape")
    return name[:10_000].decode(errors="backslashreplace") or "_"
