from pathlib import Path

from glyphline.cli.params import load_settings, split_overrides
from glyphline.cli.shell import OutFolder, Overrides, ParamsFile, stage


@stage
def stamp(
    out: OutFolder = Path("data/stamp"), params: ParamsFile = None, overrides: Overrides = None
) -> None:
    """Note what DVC cannot watch, and keep the images and labels out of git."""
    from glyphline.commands.project.fingerprints import stamp
    from glyphline.pipeline.convert.settings import ConvertSettings
    from glyphline.pipeline.train.settings import TrainSettings

    for_train, others = split_overrides(overrides, "train.")
    settings = load_settings(ConvertSettings, "convert", params, others)
    start_from = load_settings(TrainSettings, "train", params, for_train).start_from
    release, inputs = stamp(out, settings, start_from, params)
    print(f"glyphline {release.version}, and {inputs.count:,} file(s) outside the source.")
