from pathlib import Path
from typing import Annotated

import typer

from .params import load_settings
from .shell import Overrides, ParamsFile, run_commands, stage


@stage
def prepare(
    out: Annotated[Path, typer.Option(help="The folder to write.")] = Path("data/raw"),
    params: ParamsFile = None,
    overrides: Overrides = None,
) -> None:
    """Put raw data on disk: 5,000 MNIST digits, all of MNIST, or rendered captchas."""
    from glyphline.raw.prepare import PrepareSettings, prepare

    settings = load_settings(PrepareSettings, "prepare", params, overrides)
    origin = prepare(out, settings)
    print(f"Wrote {origin.count:,} images of {settings.dataset} to {out}.")


if __name__ == "__main__":
    run_commands(prepare)
