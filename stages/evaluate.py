from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from glyphline.cli.params import load_settings, parse_override, read_params_file, split_overrides
from glyphline.cli.shell import (
    OnnxFile,
    Overrides,
    ParamsFile,
    is_given,
    run_stage,
    stage_without_tensorflow,
    warn_of_no_effect,
)
from glyphline.core.errors import GlyphlineError

# With --source, the model decides the images' size, and every sample is in the test split.
_UNUSED_WITH_SOURCE = (
    *("convert.height", "convert.color", "convert.compose.", "convert.unlabelled"),
    *("convert.group", "convert.val_fraction", "convert.test_fraction", "convert.locate"),
    "convert.test_source",
)


@stage_without_tensorflow
def evaluate(
    context: typer.Context,
    model: OnnxFile,
    records: Annotated[Path, typer.Option(help="The folder that `convert` wrote.")] = Path(
        "data/records"
    ),
    out: Annotated[
        Path, typer.Option(help="The folder to write. With --source, the default is source-report.")
    ] = Path("report"),
    params: ParamsFile = None,
    overrides: Overrides = None,
    source: Annotated[
        Path | None, typer.Option(help="Score all of these labelled images, in place of --records.")
    ] = None,
    against: Annotated[
        Path | None, typer.Option(help="Compare with this other ONNX file on the same images.")
    ] = None,
) -> None:
    """Score an exported model on the test split or a source, and rank suspect labels."""
    from glyphline.pipeline.evaluate.settings import EvaluateSettings

    for_convert, own = split_overrides(overrides, "convert.") if source else ([], overrides)
    settings = load_settings(EvaluateSettings, "evaluate", params, own)
    if source and is_given(context, "records"):
        raise GlyphlineError("Name --source or --records, not both.")
    if source and not is_given(context, "out"):
        out = Path("source-report")
    keys = (parse_override(override)[0] for override in for_convert)
    warn_of_no_effect((key for key in keys if key.startswith(_UNUSED_WITH_SOURCE)), "with --source")

    from glyphline.pipeline.convert.convert import records_to_score
    from glyphline.pipeline.convert.settings import ConvertSettings
    from glyphline.pipeline.evaluate.evaluate import OtherModel, evaluate
    from glyphline.reading.onnx_model import OnnxModel
    from glyphline.report import DIFFERENCES_FILE, PAGE_FILE

    with ExitStack() as temporary:

        def records_for(file: Path) -> Path:
            if not source:
                return records
            reading = load_settings(ConvertSettings, "convert", params, for_convert)
            return temporary.enter_context(records_to_score(source, reading, OnnxModel(file).info))

        other_model = OtherModel(against, records_for(against)) if against else None
        named = read_params_file(params).get("convert.source") if params else None
        made_from = Path(str(named)) if named else None
        evaluation = evaluate(
            model, records_for(model), out, settings, other_model, source, made_from
        )
    score = evaluation.score
    if evaluation.pattern:
        print(f"Read with the model's pattern, {evaluation.pattern}")
    if estimated := evaluation.best_known is not score:
        print(f"Estimated accuracy {evaluation.estimate} held-out labels.")
    print(f"Test accuracy {score} images.")
    if finding := evaluation.finding:
        print(
            f"Those are whole photographs: {finding.not_found:,} not found, "
            f"{finding.wrong_place:,} in the wrong place and {finding.misread:,} misread."
        )
        if boxed := finding.true_boxes:
            print(f"In the {boxed.count:,} true boxes, the accuracy is {boxed.accuracy:.1%}.")
    print(f"Character error rate {score.cer:.2%}. Wrote {out}.")
    if difference := evaluation.against:
        other = difference.other
        print(
            f"{against} has an accuracy of {other.accuracy:.1%} ({other.accuracy_low:.1%} to "
            f"{other.accuracy_high:.1%}). {difference.verdict()} See {out / DIFFERENCES_FILE}."
        )
    if evaluation.tenfold:
        print(evaluation.tenfold)
    if estimated and (threshold := OnnxModel(model).info.threshold):
        print(threshold)
    elif kept := evaluation.unchecked:
        right = "" if kept.accuracy is None else f", and {kept.accuracy:.1%} of those are right"
        print(f"{kept.coverage:.1%} of the test readings are not doubtful{right}.")
    if evaluation.calibration:
        print(evaluation.calibration.advice())
    print(f"For the errors and the suspect labels, open {out / PAGE_FILE}.")
    print(f"Next: {evaluation.advice}\n  {evaluation.next_step}")


if __name__ == "__main__":
    run_stage(evaluate)
