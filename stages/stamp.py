from pathlib import Path
from typing import Annotated

import typer

from .params import load_settings
from .shell import Overrides, ParamsFile, run_commands, stage


@stage
def stamp(
    out: Annotated[Path, typer.Option(help="The folder to write.")] = Path("data/stamp"),
    params: ParamsFile = None,
    overrides: Overrides = None,
) -> None:
    """Note what DVC cannot watch: the installed glyphline, and the files that labels point at."""
    from glyphline.data.settings import ConvertSettings
    from glyphline.project.stamp import stamp

    settings = load_settings(ConvertSettings, "convert", params, overrides)
    release, inputs = stamp(out, settings, code=Path(__file__).parent)
    print(f"glyphline {release.version}, and {inputs.count:,} file(s) outside the source.")


if __name__ == "__main__":
    run_commands(stamp)
