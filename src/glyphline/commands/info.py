import json
from typing import Annotated

import typer

from glyphline.cli.shell import AnyModel, command


@command
def info(
    model: AnyModel,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Say where a model came from, and what it reads."""
    from glyphline.reading.onnx_model import load_model
    from glyphline.reading.printing import visible

    facts = load_model(model).info
    if as_json:
        print(json.dumps(facts.model_dump(mode="json", exclude={"profile"})))
        return
    fitted = facts.calibration.images if facts.calibration else 0
    commit = facts.git_commit or "none: it was trained outside a git commit"
    done = facts.preprocessing
    kinds = {
        "right to left": done.right_to_left,
        "in two rows": done.two_rows_below,
        "on end": done.turns_tall,
    }
    lines = {
        "Run": facts.run_id,
        "Experiment": facts.experiment,
        "Commit": commit + ", with uncommitted changes" * facts.git_dirty,
        "Data hash": facts.data_hash,
        "Alphabet": f"{facts.alphabet} ({len(facts.alphabet):,} symbols)",
        "Images": f"{facts.height} pixels high, {'RGB' if facts.channels == 3 else 'grey'}",
        "Text": ", ".join(filter(kinds.get, kinds)) or "one line, left to right",
        "Way up": "either" if facts.both_ways_up else "upright",
        "Views": "six" if facts.multi_view else "more if unsure" if facts.second_look else "one",
        "Padding": "cut off" if facts.trims_padding else "kept",
        "Pattern": facts.pattern or "none",
        "Confidence": f"calibrated on {fitted:,} images" if fitted else "raw",
        "Profile": f"of {facts.profile.images:,} images" if facts.profile else "none",
        "Format": str(facts.format_version),
    }
    for name, value in lines.items():
        print(f"{name:<11} {visible(value)}")
