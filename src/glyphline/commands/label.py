import shlex
import sys
import webbrowser
from pathlib import Path
from typing import Annotated

import typer

from glyphline.cli.shell import command, require_train_extra
from glyphline.core.errors import GlyphlineError


@command
def label(
    folder: Annotated[Path, typer.Argument(help="A folder of images, or a report to review.")],
    model: Annotated[
        str | None, typer.Option(metavar="FILE", help="Suggests texts, in place of the base.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="By default, FOLDER/labels.csv or corrections.csv."),
    ] = None,
    order: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Label what pick listed there, for training only."),
    ] = None,
    review: Annotated[
        Path | None, typer.Option(metavar="REPORT", help="Review this report's suspect labels.")
    ] = None,
    pattern: Annotated[
        str | None, typer.Option(metavar="REGEX", help="Point out texts that do not fit it.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1.")] = 8600,
    browser: Annotated[bool, typer.Option(help="Open the page, if run from a terminal.")] = True,
) -> None:
    """Type the images' texts in a local page, or review a report's suspect labels."""
    from glyphline.labelling.first_labels import first_labels
    from glyphline.labelling.server import labelling_app
    from glyphline.reading.onnx_model import load_model
    from glyphline.report import EVALUATION_FILE
    from glyphline.web.listening import LOOPBACK, listen, run_until_stopped

    if review or (folder / EVALUATION_FILE).is_file():
        if model or order:
            raise GlyphlineError(
                "A review shows the report's readings: leave out --model and --order."
            )
        require_train_extra("A review")
        from glyphline.labelling import review as reviewing

        out = out or Path("corrections.csv")
        opening = reviewing.review(review or folder, folder, out, pattern)
        advice = f"Set convert.corrections to {out} in params.yaml, and run `dvc repro`."
    else:
        out, suggesting = out or folder / "labels.csv", load_model(model) if model else None
        opening = first_labels(folder, out, suggesting, pattern, order)  # type: ignore[assignment]
        source = folder if out.resolve().is_relative_to(folder.resolve()) else out
        start = shlex.join(["glyphline", "init", "--source", str(source)])
        advice = f"Train with `{start}` once, and then `dvc repro`."
    listener, address = listen(LOOPBACK, port)
    with listener, opening as job:
        print(f"Open {address}. Each text is saved to {out} at once. Ctrl-C stops.", flush=True)
        if browser and sys.stdout.isatty():
            webbrowser.open(address)
        run_until_stopped(labelling_app(job), listener)
        print("{done:,} of {total:,} are done.".format(**job.progress()), advice)
