"""`glyphline.convert`: the convert stage as a function."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from glyphline.core.errors import GlyphlineError
from glyphline.core.settings import first_fault
from glyphline.pipeline.convert import convert as stage
from glyphline.pipeline.convert.settings import ConvertSettings
from glyphline.records.dataset import Dataset
from glyphline.sources.readers.rows import Feeding, read_rows


def convert(
    source: str | os.PathLike[str] | Iterable[Sequence[Any]],
    out: str | os.PathLike[str],
    feeding: Feeding = None,
    **params: Any,
) -> Dataset:
    """Write records to the folder `out` from a path, or from rows that `feeding` maps.

    `params` are those of the `convert` section, as in `label_case="lower"`.
    """
    if unknown := params.keys() - ConvertSettings.model_fields.keys():
        raise TypeError(f"convert() has no parameter {min(unknown)!r}")
    try:
        settings = ConvertSettings.model_validate(params)
    except ValidationError as error:
        raise GlyphlineError("{}: {}.".format(*first_fault(error, "convert"))) from error
    if isinstance(source, str | os.PathLike):
        if feeding is not None:
            raise TypeError("feeding goes with rows; for a label file, pass columns={...}")
        stage.convert(Path(source), Path(out), settings)
    elif isinstance(source, Iterable) and not isinstance(source, bytes | Mapping):
        stage.convert(lambda: read_rows(source, feeding), Path(out), settings)
    else:
        raise TypeError(f"the source must be a path or rows, not {type(source).__name__}")
    return Dataset(out)
