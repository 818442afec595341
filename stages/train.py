from pathlib import Path
from typing import Annotated

import typer

from .params import load_settings
from .shell import Overrides, ParamsFile, run_commands, stage


@stage
def train(
    records: Annotated[Path, typer.Argument(help="The folder that convert wrote.")],
    out: Annotated[Path, typer.Option(help="The folder to write.")] = Path("models/keras"),
    params: ParamsFile = None,
    overrides: Overrides = None,
) -> None:
    """Train a CTC reader as an MLflow run, on the GPU if there is one. It resumes if stopped."""
    from glyphline.learning.settings import TrainSettings

    settings = load_settings(TrainSettings, "train", params, overrides)

    from glyphline.learning.train import train

    if not (trained := train(records, out, settings)):
        print("Finished. The chief has the model.")
        return
    print(f"Kept step {trained.best_step}, with {trained.val_accuracy:.1%} validation accuracy.")
    print(f"Wrote {out}. MLflow run: {trained.info.run_id}")


if __name__ == "__main__":
    run_commands(train)
