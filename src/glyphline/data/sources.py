"""Working out what a source is, and reading it."""

import logging
from pathlib import Path

from glyphline.data.folder import read_folder_samples
from glyphline.data.idx import is_idx_name, read_idx_samples
from glyphline.data.sample import Sample
from glyphline.errors import GlyphlineError
from glyphline.image_files import has_image_suffix, passed_over, visible_files
from glyphline.raw.origin import Origin

log = logging.getLogger(__name__)

_LABEL_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl")
_EXPECTED = "a folder of images named by their text (ab12.png), or of MNIST's IDX files"


def read_source(source: Path, name_pattern: str | None) -> list[Sample]:
    if not source.exists():
        raise GlyphlineError(f"{source} does not exist. Name {_EXPECTED}.")
    if not source.is_dir():
        if not is_idx_name(source):
            raise GlyphlineError(f"{source} is not a source that convert reads. Name {_EXPECTED}.")
        return read_idx_samples(filter(Path.is_file, source.parent.iterdir()), only=source)

    files = [path for path in visible_files(source) if path.name != Origin.FILE]
    images = [path for path in files if has_image_suffix(path)]
    idx_files = [path for path in files if is_idx_name(path)]
    if idx_files:
        log.info("Reading %s as IDX files.", source)
        samples = read_idx_samples(idx_files)
    elif images:
        log.info("Reading %s as a folder of images.", source)
        samples = read_folder_samples(source, images, name_pattern)
    else:
        problem = "holds no images or IDX files" if files else "is empty"
        raise GlyphlineError(f"{source} {problem}. Name {_EXPECTED}.")
    unread = passed_over(files, idx_files or images)
    if not idx_files and any(path.suffix.lower() in _LABEL_SUFFIXES for path in unread):
        log.warning("Label files are not read. Check that the images' names are their text.")
    return samples
