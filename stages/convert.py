import os
from pathlib import Path
from typing import Annotated

import typer

from glyphline.cli.params import START_FROM, load_settings, load_start_from, split_overrides
from glyphline.cli.shell import OutFolder, Overrides, ParamsFile, RayAddress, run_stage, stage
from glyphline.core.errors import GlyphlineError


@stage
def convert(
    source: Annotated[
        Path | None,
        typer.Argument(help="A folder, zip, label file or database. Overrides convert.source."),
    ] = None,
    out: OutFolder = Path("data/records"),
    params: ParamsFile = None,
    overrides: Overrides = None,
    ray: RayAddress = None,
) -> None:
    """Turn labelled images into TFRecords for train, val and test."""
    from glyphline.core.project import absolute, is_queued_copy
    from glyphline.core.ray_cluster import connected
    from glyphline.pipeline.convert.convert import convert
    from glyphline.pipeline.convert.settings import ConvertSettings
    from glyphline.versioning.user_data import protect

    start, others = split_overrides(overrides, START_FROM)
    settings = load_settings(ConvertSettings, "convert", params, others)
    if source in (None, settings.source):  # another source may have the same keys
        settings = settings.in_project(params)
    if not (source := source or settings.source):
        raise GlyphlineError("No source is given. Name one, as in `glyphline convert my-images`.")
    if "DVC_STAGE" in os.environ and not is_queued_copy():
        protect(Path.cwd(), [absolute(source)])
    start_from = load_start_from(params, start)
    with connected(ray) as cluster:
        manifest = convert(source, out, settings, start_from, cluster=cluster)
    counts = ", ".join(f"{count:,} {split}" for split, count in manifest.counts.items())
    print(f"Wrote {counts} records, {manifest.height} pixels high, to {out}.")
    if unlabelled := manifest.unlabelled:
        print(f"Wrote {unlabelled.count:,} unlabelled images to {out / unlabelled.FOLDER}.")
        for cause, count in unlabelled.skipped.items():
            print(f"  Left out {count:,}: {cause}.")
    print(f"Alphabet of {len(manifest.alphabet)}: {manifest.alphabet}")
    if manifest.summary:
        print(*manifest.summary.lines(out), sep="\n")


if __name__ == "__main__":
    run_stage(convert)
