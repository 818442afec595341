from pathlib import Path
from typing import Annotated, Literal

import typer

from glyphline.cli.params import load_settings
from glyphline.cli.shell import Overrides, ParamsFile, is_given, run_stage, stage

_DEFAULT_NAMES = {"int8": "model-int8.onnx", "litert": "model.tflite", "browser": "browser"}


@stage
def export(
    context: typer.Context,
    model_dir: Annotated[Path, typer.Argument(help="The folder that `train` wrote.")],
    records: Annotated[
        Path,
        typer.Option(help="The records that the model was trained on, or others of its kind."),
    ] = Path("data/records"),
    out: Annotated[
        Path,
        typer.Option(
            help="The file to write. Each other --target has a default of its own, beside this."
        ),
    ] = Path("models/model.onnx"),
    pattern: Annotated[
        str | None,
        typer.Option(
            metavar="REGEX", help="Store this regular expression, which readings then match."
        ),
    ] = None,
    params: ParamsFile = None,
    overrides: Overrides = None,
    target: Annotated[
        Literal["onnx", "int8", "litert", "browser"],
        typer.Option(help="The runtime or format to export for."),
    ] = "onnx",
    multi_view: Annotated[
        bool | None,
        typer.Option(
            help="Use test-time augmentation on every image, or on none. By default, the model "
            "uses it when its confidence is low."
        ),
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

        if not is_given(context, "out"):
            out = out.with_name(_DEFAULT_NAMES[target])
        outcome = getattr(targets, f"export_{target}")(model_dir, records, out, settings)
        print(f"Wrote {out}. {outcome}")
        return

    from glyphline.pipeline.export.export import export

    checked = export(model_dir, records, out, settings)
    size = out.stat().st_size / 1000
    same = f" It reads {checked:,} validation images as Keras does." if checked else ""
    print(f"Wrote {out} ({size:,.0f} kB).{same}")


if __name__ == "__main__":
    run_stage(export)
