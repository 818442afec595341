"""Reading a parameters file."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from glyphline.core.errors import GlyphlineError
from glyphline.core.text import decode_text

FORMAT_VERSION = 1
_MAX_BYTES = 2**20
_MAX_DEPTH = 4


def read_params_file(path: Path) -> dict[str, Any]:
    """Its values by dotted key, as they were typed: YAML would turn `0123456789` into a number."""
    from ruamel.yaml import YAML  # part of the `train` extra
    from ruamel.yaml.constructor import SafeConstructor
    from ruamel.yaml.error import YAMLError

    class AsTyped(SafeConstructor):
        pass

    for kind in ("bool", "float", "int", "timestamp", "value"):
        AsTyped.add_constructor(f"tag:yaml.org,2002:{kind}", AsTyped.construct_scalar)
    parser = YAML(typ="safe", pure=True)
    parser.Constructor = AsTyped

    if path.stat().st_size > _MAX_BYTES:
        raise GlyphlineError(f"{path} is over 1 MiB. Give --params a file like params.yaml.")
    try:
        tree = parser.load(_plainly_typed(decode_text(path.read_bytes(), path))) or {}
    except YAMLError as error:
        if not (mark := getattr(error, "problem_mark", None)):
            raise GlyphlineError(f"{path} holds a control character. Remove it.") from error
        problem = str(getattr(error, "problem", error)).partition(" with value")[0]
        raise GlyphlineError(
            f"{path}, line {mark.line + 1}: {problem}. Check its quotes, and use plain spaces."
        ) from error
    if not isinstance(tree, dict):
        raise GlyphlineError(f"{path} holds no sections, such as `train:`. See params.yaml.")
    version = tree.pop("format_version", str(FORMAT_VERSION))
    if version != str(FORMAT_VERSION):
        raise GlyphlineError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade glyphline."
        )
    return dict(_dotted(tree, ()))


def _plainly_typed(text: str) -> str:
    """Undo what editors and web pages do to YAML: tabs, no-break spaces and curly quotes."""
    text = re.sub(r"(?m)^[ \t\xa0]+", lambda indent: " " * len(indent[0].expandtabs(4)), text)
    text = re.sub(r"(?m)^( *[\w.]+)\xa0?:[\t\xa0]+", r"\1: ", text)
    curly = r"(?m)^( *[\w.]+: +)[\u201c\u201e\u2018]([^'\n]+)[\u201c\u201d\u2019](?= *(#.*)?$)"
    return re.sub(curly, r"\1'\2'", text)


def _dotted(tree: dict[Any, Any], parents: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        path = (*parents, str(name))
        if isinstance(value, dict) and len(path) < _MAX_DEPTH:
            yield from _dotted(value, path)
        else:
            yield ".".join(path), value
