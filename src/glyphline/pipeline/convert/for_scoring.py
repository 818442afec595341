"""A whole source as test records, at the size that one model takes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from glyphline.core.model_info import ModelInfo
from glyphline.pipeline.convert.compose import ComposeSettings
from glyphline.pipeline.convert.convert import convert
from glyphline.pipeline.convert.settings import ConvertSettings


@contextmanager
def records_to_score(source: Path, settings: ConvertSettings, model: ModelInfo) -> Iterator[Path]:
    own = {"height": model.height, "color": model.channels == 3, "group": None, "unlabelled": None}
    settings = settings.model_copy(update=own | {"compose": ComposeSettings(enabled=False)})
    with TemporaryDirectory(prefix="glyphline-") as folder:
        convert(source, records := Path(folder, "records"), settings, to_score=model)
        yield records
