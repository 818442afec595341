from pathlib import Path
from typing import Annotated

import typer

from glyphline.cli.params import load_settings
from glyphline.cli.shell import OnnxFile, OutFolder, Overrides, ParamsFile, run_stage, stage


@stage
def evaluate(
    model: OnnxFile,
    records: Annotated[Path, typer.Option(help="What convert wrote.")] = Path("data/records"),
    out: OutFolder = Path("report"),
    params: ParamsFile = None,
    overrides: Overrides = None,
) -> None:
    """Score an exported model on the test split, and rank the labels that may be wrong."""
    from glyphline.pipeline.evaluate.settings import EvaluateSettings

    settings = load_settings(EvaluateSettings, "evaluate", params, overrides)

    from glyphline.pipeline.evaluate.evaluate import evaluate
    from glyphline.report import PAGE_FILE

    evaluation = evaluate(model, records, out, settings)
    score = evaluation.score
    if evaluation.pattern:
        print(f"Read with the model's pattern, {evaluation.pattern}")
    print(
        f"Test accuracy {score.accuracy:.1%} (95% interval {score.accuracy_low:.1%} to "
        f"{score.accuracy_high:.1%}) on {score.count:,} images."
    )
    print(f"Character error rate {score.cer:.2%}. Wrote {out}.")
    if evaluation.calibration:
        print(evaluation.calibration.advice())
    print(f"For the errors and the suspect labels, open {out / PAGE_FILE}.")


if __name__ == "__main__":
    run_stage(evaluate)
