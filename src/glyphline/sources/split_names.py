"""The split that the name of a folder or file stands for."""

import posixpath
import re
import unicodedata
from functools import lru_cache

from glyphline.core.samples import Split

_SPLIT_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "eval", "valset"), "val"),
    **dict.fromkeys(("test", "testing", "testset", "t10k"), "test"),
}


@lru_cache(maxsize=64)
def split_of_word(word: str) -> Split | None:
    return _SPLIT_WORDS.get(unicodedata.normalize("NFKC", word).lower().strip(" ."))


def split_of_file(path: str) -> Split | None:
    """For a file or database that holds many samples: by a word of its name, or by its folder."""
    folder, name = posixpath.split(path)
    named = {_SPLIT_WORDS[word] for word in _words(name) if word in _SPLIT_WORDS}
    return named.pop() if len(named) == 1 else split_of_folder(folder)


@lru_cache(maxsize=1024)
def split_of_folder(path: str) -> Split | None:
    """`train` counts for more than `train_images`, which may be the whole set's name."""
    folders = [words for name in path.split("/") if (words := _words(name))]
    whole = [words[0] for words in reversed(folders) if len(words) == 1]
    parts = [word for words in folders for word in words]
    return next((_SPLIT_WORDS[word] for word in (*whole, *parts) if word in _SPLIT_WORDS), None)


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"t10k|[^\W\d_]+|\d+", spaced.lower())
