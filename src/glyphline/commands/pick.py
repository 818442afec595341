import csv
import json
import logging
import sys
from pathlib import Path
from typing import Annotated

import typer

from glyphline.cli.shell import AnyModel, command
from glyphline.core.errors import GlyphlineError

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
    from glyphline.core.spreadsheets import escape
    from glyphline.labelling import picking
    from glyphline.labelling.folder import ImageFolder, labels_at
    from glyphline.labelling.tasks import label_studio_tasks
    from glyphline.reading.onnx_model import load_model

    if not 1 <= count <= picking.MOST_PICKS:
        raise GlyphlineError(f"--count must be from 1 to {picking.MOST_PICKS:,}, not {count:,}.")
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
