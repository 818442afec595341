from pathlib import Path
from typing import Annotated

import typer

from glyphline.cli.params import load_settings, read_params_file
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
    source = read_params_file(params).get("convert.source") if params else None

    from glyphline.core.scores import score, wilson_interval
    from glyphline.pipeline.train.train import train
    from glyphline.report.held_out import fair_pairs

    if not (trained := train(records, out, settings, source and str(source))):
        print("Finished. The chief worker saves the model.")
        return
    accuracy, count = trained.val_accuracy, trained.val_count or 1
    low, high = wilson_interval(round(accuracy * count), count)
    figure = f"{accuracy:.1%} validation accuracy (95% interval {low:.1%} to {high:.1%})"
    if len(pairs := fair_pairs(trained.held_out)) > count:
        print(f"Cross-validation gives an accuracy of {score(pairs)} labels.")
    elif trained.info.last_fit:
        print(f"Step {trained.best_step} had {figure}.")
    else:
        print(f"Kept the weights of step {trained.best_step}, with {figure}.")
    start_was_kept = any(candidate.kept for candidate in trained.compared[:-1])
    if trained.info.last_fit and not start_was_kept:
        print("The model was then refitted on all labels, including those for validation.")
    print(f"Wrote {out}. MLflow run: {trained.info.run_id}")


if __name__ == "__main__":
    run_stage(train)
