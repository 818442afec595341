from pathlib import Path
from typing import Annotated

import typer

from glyphline.cli.params import load_settings
from glyphline.cli.shell import OutFolder, Overrides, ParamsFile, run_stage, stage


@stage
def train(
    records: Annotated[Path, typer.Argument(help="The folder that convert wrote.")],
    out: OutFolder = Path("models/keras"),
    params: ParamsFile = None,
    overrides: Overrides = None,
) -> None:
    """Train a CTC reader as an MLflow run, on the GPU if there is one. It resumes if stopped."""
    from glyphline.pipeline.train.settings import TrainSettings

    settings = load_settings(TrainSettings, "train", params, overrides)

    from glyphline.pipeline.train.train import train

    if not (trained := train(records, out, settings)):
        print("Finished. The chief has the model.")
        return
    print(f"Kept step {trained.best_step}, with {trained.val_accuracy:.1%} validation accuracy.")
    print(f"Wrote {out}. MLflow run: {trained.info.run_id}")


if __name__ == "__main__":
    run_stage(train)
