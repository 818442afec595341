from pathlib import Path
from typing import Annotated, Literal

import typer

from glyphline.cli.params import load_settings
from glyphline.cli.shell import Overrides, ParamsFile, run_stage, stage

_USUAL_OUT = Path("models/model.onnx")
_OTHER_OUTS = {"int8": "model-int8.onnx", "litert": "model.tflite", "browser": "browser"}


@stage
def export(
    model_dir: Annotated[Path, typer.Argument(help="The folder that train wrote.")],
    records: Annotated[
        Path, typer.Option(help="Records whose validation images check the export.")
    ] = Path("data/records"),
    out: Annotated[Path, typer.Option(help="The file to write.")] = _USUAL_OUT,
    pattern: Annotated[
        str | None, typer.Option(metavar="REGEX", help="A format that readings fit by default.")
    ] = None,
    params: ParamsFile = None,
    overrides: Overrides = None,
    target: Annotated[
        Literal["onnx", "int8", "litert", "browser"], typer.Option(help="What to export for.")
    ] = "onnx",
    multi_view: Annotated[
        bool | None, typer.Option(help="Read each image with five crops of it, or only once.")
    ] = None,
) -> None:
    """Write one self-contained ONNX file, checked against the Keras model and calibrated."""
    from glyphline.pipeline.export.settings import ExportSettings

    settings = load_settings(ExportSettings, "export", params, overrides)
    if pattern is not None:
        settings = settings.model_copy(update={"pattern": pattern or None})
    if multi_view is not None:
        settings = settings.model_copy(update={"multi_view": multi_view})
    if target != "onnx":
        from glyphline.pipeline.export import targets

        out = out.with_name(_OTHER_OUTS[target]) if out == _USUAL_OUT else out
        outcome = getattr(targets, f"export_{target}")(model_dir, records, out, settings)
        print(f"Wrote {out}. {outcome}")
        return

    from glyphline.pipeline.export.export import export

    checked = export(model_dir, records, out, settings)
    size = out.stat().st_size / 1000
    print(f"Wrote {out} ({size:,.0f} kB). It reads {checked:,} validation images as Keras does.")


if __name__ == "__main__":
    run_stage(export)
