from pathlib import Path

from glyphline.cli.params import load_settings
from glyphline.cli.shell import OutFolder, Overrides, ParamsFile, run_stage, stage


@stage
def prepare(
    out: OutFolder = Path("data/raw"), params: ParamsFile = None, overrides: Overrides = None
) -> None:
    """Put raw data on disk: 5,000 MNIST digits, all of MNIST, captchas, or rendered lines."""
    from glyphline.pipeline.prepare.prepare import prepare
    from glyphline.pipeline.prepare.settings import PrepareSettings

    settings = load_settings(PrepareSettings, "prepare", params, overrides)
    origin = prepare(out, settings)
    print(f"Wrote {origin.count:,} images ({settings.dataset}) to {out}.")


if __name__ == "__main__":
    run_stage(prepare)
