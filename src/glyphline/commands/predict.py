import logging
import sys
from pathlib import Path
from typing import Annotated

import typer

from glyphline.cli.shell import AnyModel, command
from glyphline.core.errors import GlyphlineError

log = logging.getLogger("glyphline.predict")


@command
def predict(
    model: AnyModel,
    images: Annotated[
        list[str],
        typer.Argument(help="Image files, folders, or - for a piped image or list of paths."),
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV with a header.")] = False,
    pattern: Annotated[
        str | None,
        typer.Option(metavar="REGEX", help="A format to fit whole; '' lifts the model's own."),
    ] = None,
    length: Annotated[int | None, typer.Option(metavar="N", help="The exact length.")] = None,
    words: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The only possible texts, one a line.")
    ] = None,
    top: Annotated[int | None, typer.Option(metavar="N", help="Give the N likeliest.")] = None,
    min_confidence: Annotated[
        float, typer.Option(metavar="0..1", help="Mark readings below this as doubtful.")
    ] = 0.0,
    beam_width: Annotated[
        int | None, typer.Option(metavar="N", help="Use a beam search of this width.")
    ] = None,
    multi_view: Annotated[
        bool, typer.Option("--multi-view", help="Combine the image with five crops of it.")
    ] = False,
    box: Annotated[
        str | None,
        typer.Option(
            metavar="L,T,R,B", help="Read only this part, in pixels; or give its corners."
        ),
    ] = None,
) -> None:
    """Read images. Prints the path, text and confidence of each."""
    from glyphline.core.boxes import Box
    from glyphline.core.progress import tracked
    from glyphline.reading import printing
    from glyphline.reading.inputs import count_inputs, inputs, read_words
    from glyphline.reading.reader import Reader

    if as_json and as_csv:
        raise GlyphlineError("Give either --json or --csv.")
    reader = Reader(
        model,
        pattern=pattern,
        length=length,
        words=read_words(words) if words else None,
        top=1 if top is None else top,
        beam_width=beam_width,
        multi_view=multi_view,
        min_confidence=min_confidence,
    )
    corners = None if box is None else Box.of(box.replace(",", " ").split()).points
    total = count_inputs(images)
    printer = printing.json_printer if as_json else printing.text_printer
    show = (printing.csv_printer if as_csv else printer)(top is not None)
    count = unread = 0
    quiet = sys.stdout.isatty() or total == 1  # on a terminal, the results are the progress
    for name, image in inputs(images) if quiet else tracked(inputs(images), "reading", total):
        count += 1
        try:
            if isinstance(image, GlyphlineError):
                raise image
            show(name, reader.read(image, corners))
        except GlyphlineError as error:
            cause = getattr(error, "reason", str(error).rstrip("."))
            log.warning("%s: %s.", printing.visible(name), cause)
            unread += 1
        if total is None:  # the program that sends a path may be waiting for its answer
            sys.stdout.flush()
    if unread:
        raise GlyphlineError(f"{unread:,} of {count:,} files could not be read.")
