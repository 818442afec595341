import json
import logging
import secrets
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from ipaddress import ip_address
from pathlib import Path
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
    require_train_extra,
)
from glyphline.core.errors import GlyphlineError

# MERGED commands.predict:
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
    from glyphline.core.progress import tracked
    from glyphline.core.ray_cluster import connected
    from glyphline.images.boxes import Box
    from glyphline.reading import printing
    from glyphline.reading.onnx_model import load_model
    from glyphline.reading.predicting import Predictor, batches, count_inputs, read_words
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


# MERGED commands.serve:
@command
def serve(
    model: AnyModel,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    host: Annotated[str, typer.Option(help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
    token: Annotated[
        str | None, typer.Option(envvar="GLYPHLINE_TOKEN", help="Ask each client for it.")
    ] = None,
    max_mb: Annotated[int, typer.Option(min=1, help="The largest request, in MB.")] = 64,
    max_waiting: Annotated[
        int, typer.Option(min=1, help="Requests at once, past which more are refused.")
    ] = 128,
    pattern: Pattern = None,
    length: Length = None,
    words: Words = None,
    min_confidence: MinConfidence = 0.0,
    multi_view: MultiView = None,
    no_token: Annotated[
        bool, typer.Option("--no-token", help="Let other machines in without a token.")
    ] = False,
) -> None:
    """Read images over HTTP: POST an image file to /read."""
    from glyphline.reading.onnx_model import load_model
    from glyphline.reading.options import Readers
    from glyphline.reading.predicting import read_words
    from glyphline.server.app import reading_app
    from glyphline.web.listening import listen, run_until_stopped

    if token is not None and not (
        token.isascii() and token.isprintable() and token.split() == [token]
    ):
        raise GlyphlineError("The token must be ASCII without spaces, and not empty.")
    if token and no_token:
        raise GlyphlineError("Give either a token, as in GLYPHLINE_TOKEN, or --no-token.")
    readers = Readers(
        load_model(model),
        pattern=pattern,
        length=length,
        words=read_words(words) if words else None,
        min_confidence=min_confidence,
        multi_view=multi_view,
    )
    listener, address = listen(host, port)
    with listener:
        public = not ip_address(listener.getsockname()[0]).is_loopback
        made = secrets.token_urlsafe(24) if public and not (token or no_token) else None
        token = token or made
        app = reading_app(readers, token, max_mb * 10**6, max_waiting, public or bool(token))
        page = f"{address}/?token={made} " if made else f"{address}, "
        print(f"Open {page}or POST an image to {address}/read. Ctrl-C stops.")
        if made:
            print(f"Programs send the header `Authorization: Bearer {made}`.")
            print("To keep one token across restarts, set GLYPHLINE_TOKEN.")
        sys.stdout.flush()
        run_until_stopped(app, listener)


# MERGED commands.drift:
DRIFTED = 3  # 1 is a failure, and 2 a wrong command line


@command
def drift(
    model: AnyModel,
    folder: Annotated[Path, typer.Argument(help="A folder of new images. It needs no labels.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    page: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a page with example images.")
    ] = None,
    mlflow: Annotated[bool, typer.Option("--mlflow", help="Log the check as a run.")] = False,
) -> None:
    """Say whether new images differ from those that a model knows. Exits with 3 if they do."""
    from glyphline.drift.check import check_drift
    from glyphline.drift.page import is_drift_page, render_page
    from glyphline.files.outputs import atomic_file
    from glyphline.reading.onnx_model import load_model

    if mlflow:
        require_train_extra("--mlflow", ("mlflow", "psutil", "google_crc32c"))
    with atomic_file(page, ".html", is_drift_page, "--page") if page else nullcontext() as path:
        report, files = check_drift(loaded := load_model(model), model, folder)
        content = render_page(report, files, loaded) if path or mlflow else b""
        if path:
            path.write_bytes(content)
    if as_json:
        print(report.model_dump_json(ensure_ascii=True))
    else:
        print(report.summary(), *(f"- {change}" for change in report.changes), sep="\n")
        if any(finding.drifted for finding in report.findings):
            print("Check the camera and the cropping. If they are right, `pick` images to label.")
    if mlflow:
        from glyphline.drift.logging_to_mlflow import log_drift

        log_drift(report, loaded.info, content)
    if report.drifted:
        raise typer.Exit(DRIFTED)


# MERGED commands.info:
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
