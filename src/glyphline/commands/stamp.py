from pathlib import Path

from glyphline.cli.params import load_settings, parse_override
from glyphline.cli.shell import OutFolder, Overrides, ParamsFile, stage


@stage
def stamp(
    out: OutFolder = Path("data/stamp"), params: ParamsFile = None, overrides: Overrides = None
) -> None:
    """Note what DVC cannot watch: the installed glyphline, and files that are only pointed at."""
    from glyphline.commands.project.fingerprints import stamp
    from glyphline.pipeline.convert.settings import ConvertSettings
    from glyphline.pipeline.train.settings import TrainSettings

    for_train = [
        override for override in overrides or [] if parse_override(override)[0].startswith("train.")
    ]
    others = [override for override in overrides or [] if override not in for_train]
    settings = load_settings(ConvertSettings, "convert", params, others)
    start_from = load_settings(TrainSettings, "train", params, for_train).start_from
    release, inputs = stamp(out, settings, start_from)
    print(f"glyphline {release.version}, and {inputs.count:,} file(s) outside the source.")
