import logging
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from glyphline.cli.shell import (
    AnyModel,
    Length,
    MinConfidence,
    MultiView,
    Pattern,
    RayAddress,
    Words,
    command,
)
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
    pattern: Pattern = None,
    length: Length = None,
    words: Words = None,
    top: Annotated[
        int | None, typer.Option(metavar="N", help="Give the N likeliest, up to 10,000.")
    ] = None,
    min_confidence: MinConfidence = 0.0,
    beam_width: Annotated[
        int | None, typer.Option(metavar="N", help="Use a beam search of this width, up to 10,000.")
    ] = None,
    multi_view: MultiView = None,
    box: Annotated[
        str | None,
        typer.Option(
            metavar="L,T,R,B", help="Read only this part, in pixels; or give its corners."
        ),
    ] = None,
    all_rows: Annotated[
        bool, typer.Option("--all-rows", help="Give an unreadable file a row too, with its error.")
    ] = False,
    spreadsheet: Annotated[
        bool, typer.Option("--spreadsheet", help="Print CSV in which a spreadsheet keeps 007.")
    ] = False,
    ray: RayAddress = None,
) -> None:
    """Read images. Prints the path, text and confidence of each."""
    from glyphline.core.boxes import Box
    from glyphline.core.progress import tracked
    from glyphline.core.ray_cluster import connected
    from glyphline.reading import printing
    from glyphline.reading.inputs import batches, count_inputs, read_words
    from glyphline.reading.onnx_model import load_model
    from glyphline.reading.predicting import Predictor
    from glyphline.reading.result import Reading

    if as_json and (as_csv or spreadsheet):
        raise GlyphlineError("Give either --json or --csv, which --spreadsheet implies.")
    options = {
        "pattern": pattern,
        "length": length,
        "words": read_words(words) if words else None,
        "top": 1 if top is None else top,
        "beam_width": beam_width,
        "multi_view": multi_view,
        "min_confidence": min_confidence,
    }
    predictor = Predictor(
        load_model(model), options, None if box is None else Box.typed(box).points
    )
    total = count_inputs(images)
    ranked = top is not None
    show: printing.Printer
    if as_csv or spreadsheet:
        show = table = printing.CsvPrinter(ranked, all_rows, spreadsheet)
        show_failure = table.failure
    else:
        show = (printing.json_printer if as_json else printing.text_printer)(ranked)
        show_failure = printing.print_json_failure if as_json else printing.print_text_failure

    def results() -> Iterator[tuple[str, Reading | str]]:
        with connected(ray) as cluster:
            for batch in batches(images):
                yield from (
                    predictor.on_ray(cluster, batch, as_json) if cluster else predictor.here(batch)
                )
                sys.stdout.flush()  # the program that sends a path may be waiting for its answer

    count = unread = 0
    quiet = sys.stdout.isatty() or total == 1  # on a terminal, the results are the progress
    for name, result in results() if quiet else tracked(results(), "reading", total):
        count += 1
        if isinstance(result, Reading):
            show(name, result)
            continue
        log.warning("%s: %s.", printing.visible(name), result)
        unread += 1
        if all_rows:
            show_failure(name, result)
    if unread:
        raise GlyphlineError(f"{unread:,} of {count:,} files could not be read.")
