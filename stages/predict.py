import json
import logging
from pathlib import Path
from typing import Annotated

import typer

from glyphline.errors import GlyphlineError

from .shell import command, run_commands

log = logging.getLogger("glyphline.predict")


@command
def predict(
    model: Annotated[Path, typer.Argument(help="The ONNX file that export wrote.")],
    images: Annotated[list[Path], typer.Argument(help="Image files, or folders of them.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
) -> None:
    """Read images. Prints the path, text and confidence of each."""
    from glyphline.image_files import image_paths
    from glyphline.images import BadImageError
    from glyphline.progress import tracked_unless_printing
    from glyphline.reading.reader import Reader

    reader = Reader(model)
    paths = [path for named in images for path in image_paths(named)]
    unread = 0
    for path in tracked_unless_printing(paths, "reading"):
        try:
            reading = reader.read(path)
        except BadImageError as error:
            log.warning("%s.", error)
            unread += 1
            continue
        if as_json:
            print(json.dumps({"path": str(path), **vars(reading)}))
        else:
            print(typer.format_filename(path), reading.text, f"{reading.confidence:.3f}", sep="\t")
    if unread:
        raise GlyphlineError(f"{unread:,} of {len(paths):,} files could not be read.")


if __name__ == "__main__":
    run_commands(predict)
