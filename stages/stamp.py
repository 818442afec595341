from pathlib import Path
from typing import Annotated

import typer

from .params import load_settings, parse_override
from .shell import Overrides, ParamsFile, run_commands, stage


@stage
def stamp(
    out: Annotated[Path, typer.Option(help="The folder to write.")] = Path("data/stamp"),
    params: ParamsFile = None,
    overrides: Overrides = None,
) -> None:
    """Note what DVC cannot watch: the installed glyphline, and files that are only pointed at."""
    from glyphline.data.settings import ConvertSettings
    from glyphline.learning.settings import TrainSettings
    from glyphline.project.stamp import stamp

    for_train = [one for one in overrides or [] if parse_override(one)[0].startswith("train.")]
    others = [one for one in overrides or [] if one not in for_train]
    settings = load_settings(ConvertSettings, "convert", params, others)
    start_from = load_settings(TrainSettings, "train", params, for_train).start_from
    release, inputs = stamp(out, settings, Path(__file__).parent, start_from)
    print(f"glyphline {release.version}, and {inputs.count:,} file(s) outside the source.")


if __name__ == "__main__":
    run_commands(stamp)
