"""A tar archive, repacked as a zip: a compressed tar can only be read from its start."""

import logging
import lzma
import shutil
import tarfile
import zipfile
import zlib
from typing import IO

from glyphline.core.progress import tracked
from glyphline.sources.archive import MAX_MEMBER_BYTES, UnreadableFileError, member_name

log = logging.getLogger(__name__)

TAR_SUFFIXES = ".tar", ".tgz", ".tar.gz", ".tar.xz", ".txz", ".tar.bz2", ".tbz2"

_MOST_GROWTH, _FREE_BYTES = 200, 2**26


def repack(tar: IO[bytes], size: int, name: str, out: IO[bytes]) -> None:
    """Nothing is unpacked, so no member's name or link can lead anywhere."""
    room = _FREE_BYTES + _MOST_GROWTH * size
    try:
        with tarfile.open(fileobj=tar) as archive, zipfile.ZipFile(out, "w") as packed:
            for member in tracked(_newest_files(archive, room, name), "unpacking", None):
                if not (content := archive.extractfile(member)):
                    continue
                with packed.open(_name(member), "w", force_zip64=True) as copy:
                    shutil.copyfileobj(content, copy)
            links = sum(not (each.isfile() or each.isdir()) for each in archive.getmembers())
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # such as a full disk
            raise
        raise UnreadableFileError(name, "it is not a tar archive, or is cut short") from error
    if links:
        log.warning("%d link(s) or special file(s) in %s are not read.", links, name)


def _newest_files(archive: tarfile.TarFile, room: int, name: str) -> list[tarfile.TarInfo]:
    files = {}
    for member in archive:
        if (room := room - member.size - tarfile.BLOCKSIZE) < 0 or member.size > MAX_MEMBER_BYTES:
            raise UnreadableFileError(
                name, f"it holds over {_MOST_GROWTH} times its size, or a file of over 4 GiB"
            )
        if member.isfile():
            files[_name(member)] = member
    archive.fileobj.seek(archive.offset)  # `tarfile` takes a missing header for the end
    if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError
    return sorted(files.values(), key=lambda member: member.offset)


def _name(member: tarfile.TarInfo) -> str:
    name = member_name(member.name).encode(errors="surrogateescape")
    return name[:10_000].decode(errors="backslashreplace") or "_"
