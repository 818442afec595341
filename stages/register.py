from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from glyphline.cli.params import load_settings
from glyphline.cli.shell import OnnxFile, Overrides, ParamsFile, run_stage, stage


@stage
def register(
    model: OnnxFile,
    report: Annotated[Path, typer.Option(help="The folder that `evaluate` wrote.")] = Path(
        "report"
    ),
    out: Annotated[
        Path | None,
        typer.Option(help="Write the decision to this JSON file, and champion.onnx beside it."),
    ] = None,
    records: Annotated[
        Path | None,
        typer.Option(help="The records that the report was made from, if they have moved."),
    ] = None,
    params: ParamsFile = None,
    overrides: Overrides = None,
) -> None:
    """Add an evaluated model to MLflow's registry, as the champion if it is the best."""
    from glyphline.pipeline.register.settings import RegisterSettings

    settings = load_settings(RegisterSettings, "register", params, overrides)

    from glyphline.files.outputs import atomic_file
    from glyphline.pipeline.register.register import Registration, register

    with atomic_file(out, ".json", Registration.own) if out else nullcontext() as receipt:
        registration, added = register(model, report, settings, records, out)
        if receipt:
            registration.write(receipt)
    print("Registered" if added else "Found", f"models:/{registration.name}/{registration.version}")


if __name__ == "__main__":
    run_stage(register)
