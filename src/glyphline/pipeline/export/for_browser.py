"""A folder that reads in the browser: the ONNX file, a JavaScript module and an example page."""

import math
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from glyphline.core.errors import GlyphlineError
from glyphline.ctc.automaton import Automaton
from glyphline.files.stored import Inventory
from glyphline.reading import views
from glyphline.reading.constraints import allowed_texts
from glyphline.reading.onnx_model import NOVELTY_OUTPUT, ExportedInfo, OnnxModel


class _Format(BaseModel):
    """An automaton, as JavaScript has another syntax for patterns."""

    first: list[int]
    labels: list[int]
    targets: list[int]
    accepting: list[bool]


class BrowserModel(Inventory):
    FILE = "model.json"
    WRITER = "export"

    format_version: int = 2  # only with a locator
    info: dict[str, Any]
    pattern: _Format | None
    usual: _Format | None  # the format prior
    sure: float  # the probability below which a reading gets test-time augmentation
    second_look: list[tuple[float, float]]  # the views that this reads
    novelty_output: list[int] = Field(default_factory=list)  # bytes to append to the ONNX file


def check_for_browser(info: ExportedInfo) -> None:
    lacking = {
        "right-to-left text": info.preprocessing.right_to_left,
        "text in two rows": info.preprocessing.two_rows_below,
        "16-bit images": info.preprocessing.bit_depth,
        "with export.multi_view": info.multi_view,
    }
    if what := next(filter(lacking.get, lacking), None):
        raise GlyphlineError(f"The JavaScript module does not read {what}. Use `glyphline serve`.")


def write_for_browser(model: OnnxModel, folder: Path) -> None:
    (folder / "model.onnx").write_bytes(model.content)
    if (info := model.info).locator:  # the browser's runtime gives no metadata
        (folder / "locator.onnx").write_bytes(model.locator_graph)
    for source in files(__package__) / "browser", files("glyphline.web") / "static":
        for file in (file for file in source.iterdir() if file.is_file()):  # and no bytecode
            (folder / file.name).write_bytes(file.read_bytes())

    def as_format(pattern: str | None) -> _Format | None:
        if not isinstance(allowed := allowed_texts(info.as_alphabet(), pattern), Automaton):
            return None
        return _Format(**{name: getattr(allowed, name).tolist() for name in _Format.model_fields})

    BrowserModel(
        format_version=2 if info.locator else 1,
        info=info.model_dump(mode="json", exclude={"profile", "compared"}),
        pattern=as_format(info.pattern),
        usual=as_format(info.usual_format.pattern if info.usual_format else None),
        sure=math.exp(views.SECOND_LOOK_BELOW),
        second_look=list(views.SECOND_LOOK_VIEWS),
        novelty_output=list(NOVELTY_OUTPUT) if model.tests_novelty else [],
    ).save(folder)
