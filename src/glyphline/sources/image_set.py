"""The images of a folder or archive, and the splits that it puts them in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from glyphline.files.image_files import has_image_suffix
from glyphline.images.samples import Split
from glyphline.sources.entry import Entry
from glyphline.sources.source import Sample, key_of, split_of_folder


@dataclass(frozen=True)
class ImageSet:
    root: Entry
    names: list[str]  # relative to `root`, in the order in which to convert them
    listed_splits: Mapping[str, Split] = field(default_factory=dict)  # from a `train.txt`

    @cached_property
    def stems(self) -> list[str]:
        return list(map(_stem, self.names))

    def split_of(self, name: str) -> Split | None:
        return self.listed_splits.get(name) or split_of_folder(name.rpartition("/")[0])

    def sample(self, name: str, text: str) -> Sample:
        return Sample(key_of(name), text, self.root / name, self.split_of(name))


def _stem(path: str) -> str:
    name = path.rpartition("/")[2]
    stem, _, suffix = name.rpartition(".")
    if not stem or not suffix.isalpha():  # `12.50` is a whole name
        return name
    # `ab12.png.png` comes of typing an extension that the file manager was hiding.
    return stem.rpartition(".")[0] if "." in stem and has_image_suffix(stem) else stem
