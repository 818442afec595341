"""The commands that set up a project and look after its data: `init`, `stamp` and `dump`."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Literal

import typer

from glyphline.cli.params import SECTIONS, load_settings, parse_override, split_overrides
from glyphline.cli.shell import OutFolder, Overrides, ParamsFile, stage, warn_of_no_effect


@stage
def init(
    source: Annotated[
        Path | None,
        typer.Option(help="Your labelled images. Without them, the pipeline uses MNIST's digits."),
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Write dvc.yaml and params.yaml here, and set up git and DVC if need be."""
    from glyphline.project.scaffold import init

    keys = {override: parse_override(override)[0] for override in overrides or []}
    sections = {}
    for name, home in SECTIONS.items():
        # A stray key goes to every section, the first of which refuses it.
        others = SECTIONS.keys() - {name}
        own = [override for override, key in keys.items() if key.partition(".")[0] not in others]
        sections[name] = load_settings(resolve_name(home), name, None, own)
    if source or "convert.source" in keys.values():
        unused = (key for key in keys.values() if key.startswith("prepare."))
        warn_of_no_effect(unused, "with a source of your own")
    for step in init(Path.cwd(), source, sections):
        print(step)
    print("Next: `dvc repro`.")


@stage
def stamp(
    out: OutFolder = Path("data/stamp"), params: ParamsFile = None, overrides: Overrides = None
) -> None:
    """Fingerprint the inputs that DVC cannot watch, and keep images and labels out of git."""
    from glyphline.pipeline.convert.settings import ConvertSettings
    from glyphline.pipeline.train.settings import TrainSettings
    from glyphline.project.stamp import stamp

    for_train, others = split_overrides(overrides, "train.")
    settings = load_settings(ConvertSettings, "convert", params, others)
    start_from = load_settings(TrainSettings, "train", params, for_train).start_from
    release, inputs = stamp(out, settings, start_from, params)
    print(f"Stamped glyphline {release.version} and {inputs.count:,} file(s) outside the source.")


@stage
def dump(
    records: Annotated[Path, typer.Argument(help="The folder that `convert` wrote.")],
    to: Annotated[
        Literal["folder", "onehot", "leveldb", "lmdb", "minidb"],
        typer.Option(help="Write images with a CSV file, one-hot records, or a Caffe2 database."),
    ],
    out: OutFolder = Path("dump"),
    split: Annotated[
        Literal["train", "val", "test"] | None, typer.Option(help="Write only this split.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="Write at most this many records of each split.")
    ] = None,
    channel_first: Annotated[
        bool,
        typer.Option(
            "--channel-first", help="Store a database's images as channels, rows, columns."
        ),
    ] = False,
) -> None:
    """Write records in a format that other training code reads."""
    from glyphline.records.dump import dump

    dumped = dump(records, out, to, split, limit, channel_first)
    counts = ", ".join(f"{count:,} {name}" for name, count in dumped.counts.items())
    print(f"Wrote {counts} samples to {out}.")
    if to != "folder":
        print(f"The classes, in order: {dumped.alphabet}")
