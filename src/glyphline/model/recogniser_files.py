"""Finding a PP-OCR recogniser's files: as named, in a folder, or on the Hugging Face hub."""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from glyphline.core.errors import GlyphlineError
from glyphline.core.starts import HUB, start_name
from glyphline.files.stored import file_sha256
from glyphline.files.text import decode_text

_USUAL_NAME = "inference.onnx"
_FETCHED = ["*.onnx", "*.yml", "*dict*.txt", "*keys*.txt", "README.md"]
_LICENCE = re.compile(r"^license: *['\"]?([\w.+-]+)", re.MULTILINE)  # in a model card's header
_UNSTATED = "not stated with the file; PaddleOCR publishes its own under Apache-2.0"


class RecogniserFiles(NamedTuple):
    origin: str  # what to call it, with no folder of this machine
    network: Path
    dictionaries: list[Path]  # that lie beside it, of which one may be its own

    @property
    def sha256(self) -> str:
        hashes = map(file_sha256, [self.network, *self.dictionaries])
        return hashlib.sha256(" ".join(hashes).encode()).hexdigest()

    @property
    def licence(self) -> str:
        card = self.network.with_name("README.md")
        stated = card.is_file() and _LICENCE.search(card.read_text("utf-8", "replace"))
        return stated[1] if stated else _UNSTATED


def find_recogniser(start_from: Path) -> RecogniserFiles:
    name, path = start_name(start_from), start_from.expanduser()
    if name.startswith(HUB):
        path = _downloaded(name)
        origin = f"{name}@{path.name}"  # the hub's client names the folder after the commit
    else:
        origin = path.resolve().name
    if not path.exists():
        raise GlyphlineError(f"train.start_from={name} does not exist.")
    if path.is_dir():
        found = sorted(file for file in path.glob("*.[oO][nN][nN][xX]") if file.is_file())
        if path / _USUAL_NAME in found:
            found = [path / _USUAL_NAME]
        if len(found) != 1:
            listed = f": {', '.join(file.name for file in found)}. Name one" if found else ""
            raise GlyphlineError(
                f"train.start_from={name} must hold one ONNX file, a PP-OCR recogniser, and "
                f"holds {len(found)}{listed}."
            )
        (path,) = found
    beside = (f for glob in _FETCHED[1:-1] for f in path.parent.glob(glob) if f.is_file())
    # A project's own files may lie beside it, such as params.yml.
    wanted = {f for f in beside if f.suffix == ".txt" or f.stem in (path.stem, "inference")}
    return RecogniserFiles(origin, path, sorted(wanted))


def read_dictionary(file: Path) -> list[str]:
    """From PaddleOCR's `inference.yml`, or from a text file with a symbol on each line."""
    text = decode_text(file.read_bytes(), file, "utf-8")
    if file.suffix == ".txt":
        # A space is a symbol too, if it stands alone.
        return [line.rstrip(" \t") or line[:1] for line in text.rstrip("\n").split("\n")]
    try:
        # As plain text, or a symbol such as 1 or ~ would come as a number, or as nothing.
        return list(map(str, YAML(typ="base").load(text)["PostProcess"]["character_dict"]))
    except (YAMLError, KeyError, TypeError):
        return []


def _downloaded(name: str) -> Path:
    """Cached, so a second call needs no network."""
    from huggingface_hub import snapshot_download

    repository, _, revision = name.removeprefix(HUB).partition("@")
    if repository.count("/") != 1:
        raise GlyphlineError(f"train.start_from={name} should be like {HUB}OWNER/NAME.")
    try:
        folder = snapshot_download(
            repository, revision=revision or None, allow_patterns=_FETCHED, ignore_patterns="*/*"
        )
    except Exception as error:  # the client's, its HTTP library's and the disk's share no base
        cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
        raise GlyphlineError(
            f"Cannot download {name}: {cause}. Check the name and the network, or name a folder "
            "that holds the model."
        ) from error
    return Path(folder)
