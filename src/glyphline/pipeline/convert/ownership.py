"""Which files of an earlier records folder are still as `convert` wrote them."""

from collections.abc import Iterator
from pathlib import Path

from glyphline.core.images import png_size
from glyphline.core.spreadsheets import read_csv
from glyphline.core.stored import has_sha256
from glyphline.records import summary
from glyphline.records.manifest import Manifest

_UNLISTED_SHEET_WIDTH = 1200


def own_files(folder: Path) -> set[str]:
    return Manifest.own_files(folder, _unlisted)


def _unlisted(folder: Path, manifest: Manifest) -> Iterator[str]:
    yield from (s.name for s in manifest.shards if has_sha256(folder / s.name, s.sha256))
    if png_size(folder / summary.SHEET_FILE)[0] == _UNLISTED_SHEET_WIDTH:
        yield summary.SHEET_FILE
    rows = read_csv(folder / summary.SKIPPED_FILE, summary.SKIPPED_COLUMNS)
    if rows is not None and len(rows) == manifest.skipped:
        yield summary.SKIPPED_FILE
    rows = read_csv(folder / summary.DUPLICATES_FILE, summary.DUPLICATES_COLUMNS)
    groups = {group for *_, group, _ in rows or []}
    if rows is not None and manifest.summary and len(rows) - len(groups) == manifest.summary.copies:
        yield summary.DUPLICATES_FILE
