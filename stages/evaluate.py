from pathlib import Path
from typing import Annotated

import typer

from .params import load_settings
from .shell import Overrides, ParamsFile, run_commands, stage


@stage
def evaluate(
    model: Annotated[Path, typer.Argument(help="The ONNX file that export wrote.")],
    records: Annotated[Path, typer.Option(help="The folder that convert wrote.")] = Path(
        "data/records"
    ),
    out: Annotated[Path, typer.Option(help="The folder to write.")] = Path("report"),
    params: ParamsFile = None,
    overrides: Overrides = None,
) -> None:
    """Score an exported model on the test split, and rank the labels that may be wrong."""
    from glyphline.review.settings import EvaluateSettings

    settings = load_settings(EvaluateSettings, "evaluate", params, overrides)

    from glyphline.review.evaluate import evaluate
    from glyphline.review.report import PAGE_FILE

    evaluation = evaluate(model, records, out, settings)
    score = evaluation.score
    if evaluation.pattern:
        print(f"Read with the model's pattern, {evaluation.pattern}")
    print(
        f"Test accuracy {score.accuracy:.1%} (95% interval {score.accuracy_low:.1%} to "
        f"{score.accuracy_high:.1%}) on {score.count:,} images."
    )
    print(f"Character error rate {score.cer:.2%}. Wrote {out}.")
    if evaluation.trust:
        print(evaluation.trust.advice())
    print(f"For the errors and the suspect labels, open {out / PAGE_FILE}.")


if __name__ == "__main__":
    run_commands(evaluate)
