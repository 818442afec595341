import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from glyphline.cli.shell import command, require_train_extra
from glyphline.core.errors import GlyphlineError


@command
def download(
    model: Annotated[str, typer.Argument(help="models:/NAME@ALIAS or models:/NAME/VERSION.")],
    out: Annotated[Path, typer.Option(help="The file to write.")] = Path("model.onnx"),
) -> None:
    """Fetch a registered model's ONNX file, which reads with no MLflow."""
    if not model.startswith("models:/"):
        raise GlyphlineError(
            f"{model} is no address in the registry, such as models:/NAME@champion."
        )
    require_train_extra("`download`", ("mlflow",))

    from glyphline.core.outputs import atomic_file
    from glyphline.reading.onnx_model import OnnxModel
    from glyphline.tracking.download import download_model, is_registered

    # What the registry holds can be fetched again, so replacing it loses nothing.
    with atomic_file(out, ".onnx", is_registered) as path, tempfile.TemporaryDirectory() as folder:
        info = OnnxModel(file := download_model(model, Path(folder)), name=model).info
        shutil.copyfile(file, path)
    print(f"Wrote {out} ({out.stat().st_size / 1000:,.0f} kB), from run {info.run_id}.")
