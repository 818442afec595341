from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from .params import load_settings
from .shell import Overrides, ParamsFile, run_commands, stage


@stage
def register(
    model: Annotated[Path, typer.Argument(help="The ONNX file that export wrote.")],
    report: Annotated[Path, typer.Option(help="The folder that evaluate wrote.")] = Path("report"),
    out: Annotated[Path | None, typer.Option(help="A JSON file to note the version in.")] = None,
    records: Annotated[
        Path | None, typer.Option(help="The report's records, if they have moved since.")
    ] = None,
    params: ParamsFile = None,
    overrides: Overrides = None,
) -> None:
    """Add an evaluated model to MLflow's registry, as the champion if it is the best."""
    from glyphline.review.settings import RegisterSettings

    settings = load_settings(RegisterSettings, "register", params, overrides)

    from glyphline.outputs import whole_file
    from glyphline.review.register import register

    with whole_file(out, ".json") if out else nullcontext() as receipt:
        registration = register(model, report, settings, records)
        if receipt:
            registration.write(receipt)
    print(f"Registered models:/{registration.name}/{registration.version}")


if __name__ == "__main__":
    run_commands(register)
