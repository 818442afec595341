"""The files that converting reads besides the source itself."""

import os
from pathlib import Path

from glyphline.data.settings import ConvertSettings
from glyphline.sources.entry import Entry
from glyphline.sources.source import Source


def files_outside(path: Path, source: Source, settings: ConvertSettings) -> list[Path]:
    """As absolute paths: the images that a label file points at, an IDX file's pair, and so on."""
    images = (sample.image for sample in source.samples() if isinstance(sample.image, Entry))
    entries = {*source.files, *images}
    lists = (named.expanduser() for named in settings.named_files().values())
    paths = {entry.disk_path for entry in entries} | set(filter(Path.is_file, lists))
    root = absolute(path)
    return sorted({file for file in map(absolute, paths) if not file.is_relative_to(root)})


def absolute(path: Path) -> Path:
    """Without `..`, and with links left alone: a link to the data is the same in every clone."""
    return Path(os.path.normpath(path.expanduser().absolute()))
