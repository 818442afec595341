from pathlib import Path
from typing import Annotated

import typer

from glyphline.cli.params import load_settings
from glyphline.cli.shell import Overrides, ParamsFile, run_stage, stage


@stage
def export(
    model_dir: Annotated[Path, typer.Argument(help="The folder that train wrote.")],
    records: Annotated[
        Path, typer.Option(help="Records whose validation images check the export.")
    ] = Path("data/records"),
    out: Annotated[Path, typer.Option(help="The file to write.")] = Path("models/model.onnx"),
    pattern: Annotated[
        str | None, typer.Option(metavar="REGEX", help="A format that readings fit by default.")
    ] = None,
    params: ParamsFile = None,
    overrides: Overrides = None,
) -> None:
    """Write one self-contained ONNX file, checked against the Keras model and calibrated."""
    from glyphline.pipeline.export.settings import ExportSettings

    settings = load_settings(ExportSettings, "export", params, overrides)
    if pattern is not None:
        settings = settings.model_copy(update={"pattern": pattern or None})

    from glyphline.pipeline.export.export import export

    checked = export(model_dir, records, out, settings)
    size = out.stat().st_size / 1000
    print(f"Wrote {out} ({size:,.0f} kB). It reads {checked:,} validation images as Keras does.")


if __name__ == "__main__":
    run_stage(export)
