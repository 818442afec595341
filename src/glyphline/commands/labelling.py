import csv
import json
import logging
import shlex
import sys
import webbrowser
from contextlib import AbstractContextManager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from glyphline.cli.shell import AnyModel, command, require_train_extra
from glyphline.core.errors import GlyphlineError
from glyphline.core.project import CORRECTIONS_FILE, PARAMS_FILE, project_of

# MERGED commands.label:
if TYPE_CHECKING:
    from glyphline.labelling.job import Job
    from glyphline.pipeline.convert.settings import ConvertSettings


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
    restore: Annotated[
        bool,
        typer.Option(
            "--restore",
            help="Bring back saved labels that another program has undone, and stop. "
            "FOLDER may be the file itself.",
        ),
    ] = False,
) -> None:
    """Type the images' texts in a local page, or review a report's suspect labels."""
    from glyphline.images.samples import USUAL_FRACTION
    from glyphline.labelling import first_labels
    from glyphline.labelling.folder import ImageFolder
    from glyphline.labelling.server import Tokens, labelling_app
    from glyphline.reading.onnx_model import load_model
    from glyphline.report import EVALUATION_FILE
    from glyphline.web.listening import LOOPBACK, listen, run_until_stopped

    opening: AbstractContextManager[Job]
    project = project_of(review or folder)
    settings = _convert_settings(project)
    if restore and not folder.is_dir():
        out = out or folder
    elif review or (folder / EVALUATION_FILE).is_file():
        if model or order:
            raise GlyphlineError(
                "A review shows the report's readings: leave out --model and --order."
            )
        require_train_extra("A review")
        from glyphline.labelling import review as reviewing

        named = settings.corrections if settings else None
        usual = (project or Path()) / (named or Path(CORRECTIONS_FILE)).expanduser()
        out = out or usual
        opening = reviewing.review(review or folder, folder, out, pattern)
        advice = "Run `dvc repro` to use them."
        if not project or out.resolve() != usual.resolve():
            advice = f"To use them, set convert.corrections to {out}, and convert again."
    else:
        images = ImageFolder(folder)
        out, suggesting = out or images.usual_label_file(), load_model(model) if model else None
        fractions = (
            (settings.val_fraction, settings.test_fraction)
            if settings
            else (USUAL_FRACTION, USUAL_FRACTION)
        )
        opening = first_labels.first_labels(images, out, suggesting, pattern, order, fractions)
        source = folder if out.resolve().is_relative_to(folder.resolve()) else out
        start = shlex.join(["glyphline", "init", "--source", str(source)])
        advice = "Train with " + ("" if project else f"`{start}` once, and then ") + "`dvc repro`."
    if restore:
        print(f"Restored {first_labels.restore(out):,} label(s) in {out}.")
        return
    listener, address = listen(LOOPBACK, port)
    with listener, opening as job:
        tokens = Tokens(job.id, Path(typer.get_app_dir("glyphline")))
        print(f"Open {address}/?token={tokens.lasting}")
        print(f"Each text is saved to {out} at once. Ctrl-C stops.", flush=True)
        if undone := job.progress().get("undone"):
            count = f"{undone['count']:,}"
            print(f"Another program has undone {count} saved label(s). The page can restore them.")
        if browser and sys.stdout.isatty():
            webbrowser.open(f"{address}/?token={tokens.for_one_use}")
        run_until_stopped(labelling_app(job, tokens), listener)
        print("{done:,} of {total:,} are done.".format(**job.progress()), advice)


def _convert_settings(project: Path | None) -> "ConvertSettings | None":
    if not (project and find_spec("ruamel") and find_spec("joblib")):  # as in the base install
        return None
    from glyphline.cli.params import load_settings
    from glyphline.pipeline.convert.settings import ConvertSettings

    return load_settings(ConvertSettings, "convert", project / PARAMS_FILE, None)


# MERGED commands.pick:
log = logging.getLogger("glyphline.pick")


@command
def pick(
    model: AnyModel,
    folder: Annotated[Path, typer.Argument(help="A folder of images, some or all unlabelled.")],
    count: Annotated[int, typer.Option(metavar="N", help="How many to pick.")] = 100,
    labels: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="A label file or labelled folder elsewhere; repeatable."),
    ] = None,
    label_studio: Annotated[
        bool, typer.Option("--label-studio", help="Print tasks for Label Studio, in JSON.")
    ] = False,
) -> None:
    """Name the images that are most worth labelling next, as CSV."""
    from glyphline.files.spreadsheets import escape
    from glyphline.labelling import picking
    from glyphline.labelling.folder import ImageFolder, labels_at
    from glyphline.labelling.picking import label_studio_tasks
    from glyphline.reading.onnx_model import load_model

    if not 1 <= count <= picking.MAX_PICKS:
        raise GlyphlineError(f"--count must be from 1 to {picking.MAX_PICKS:,}, not {count:,}.")
    if label_studio and not folder.resolve().is_relative_to(Path.cwd()):
        raise GlyphlineError("Run this in or above the images' folder, as tasks' paths start here.")
    loaded, images = load_model(model), ImageFolder(folder)
    labelled = images.labels()
    for path in labels or ():
        labelled |= labels_at(path)
    names = [name for name in images.names if images.absolute(name) not in labelled]
    if not names:
        raise GlyphlineError(f"Every image in {folder} has a label already. Add new ones.")
    if len(names) < len(images.names):
        log.info("%s image(s) have a label already.", f"{len(images.names) - len(names):,}")
    known = {Path(path): text for path, text in labelled.items()}
    picks = picking.pick(loaded, (folder / name for name in names), known, count, len(names))
    if len(picks) < count:
        log.warning("Only %s image(s) are left to pick.", f"{len(picks):,}")
    if label_studio:
        print(json.dumps(label_studio_tasks(picks, loaded.info.run_id), indent=1))
        return
    writer = csv.writer(sys.stdout, lineterminator="\n")
    # Not `text`: saved among the images, it must not pass for a label file.
    writer.writerow(["image", "prediction", "confidence"])
    for image, text, confidence in picks:
        writer.writerow([escape(image.as_posix()), escape(text), f"{confidence:.3f}"])
