"""The commands that use an exported model: `predict`, `serve`, `drift` and `info`."""

import json
import logging
import secrets
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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

if TYPE_CHECKING:
    from glyphline.reading.onnx_model import ExportedInfo


log = logging.getLogger(__name__)

_DRIFT_EXIT_CODE = 3  # 1 is a failure, and 2 a wrong command line


@command
def predict(
    model: AnyModel,
    images: Annotated[
        list[str],
        typer.Argument(
            help="Image files or folders. Give - to pipe in an image or a list of paths."
        ),
    ],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a JSON object for each image.")
    ] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV with a header.")] = False,
    pattern: Pattern = None,
    length: Length = None,
    words: Words = None,
    top: Annotated[
        int | None, typer.Option(metavar="N", help="Give the N likeliest texts, up to 10,000.")
    ] = None,
    min_confidence: MinConfidence = None,
    beam_width: Annotated[
        int | None, typer.Option(metavar="N", help="Use a beam search of this width, up to 10,000.")
    ] = None,
    multi_view: MultiView = None,
    box: Annotated[
        str | None,
        typer.Option(
            metavar="L,T,R,B",
            help="Read only this part of each image: its left, top, right and bottom in pixels, or "
            "its four corners.",
        ),
    ] = None,
    all_rows: Annotated[
        bool, typer.Option("--all-rows", help="Give an unreadable file a row too, with its error.")
    ] = False,
    spreadsheet: Annotated[
        bool,
        typer.Option("--spreadsheet", help="Print CSV in which a spreadsheet keeps leading zeros."),
    ] = False,
    ray: RayAddress = None,
    every: Annotated[
        bool, typer.Option("--all", help="Give every text in a photograph, the likeliest first.")
    ] = False,
    draw: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write pictures with the boxes and readings there."),
    ] = None,
) -> None:
    """Read images, and print the path, text and confidence of each, and any box that was found."""
    from glyphline.core.progress import tracked
    from glyphline.core.ray_cluster import connected
    from glyphline.images.boxes import Box
    from glyphline.reading import printing
    from glyphline.reading.inputs import batches, count_inputs, read_words
    from glyphline.reading.onnx_model import load_model
    from glyphline.reading.pictures import PictureFolder
    from glyphline.reading.predicting import Answer, Predictor, Request, Result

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
    corners = None if box is None else Box.typed(box).points
    pictures = PictureFolder(draw) if draw else None
    if not (loaded := load_model(model)).locator and every:
        log.warning("The model has no locator, so it reads each image as one text.")
    predictor = Predictor(loaded, Request(options, corners, every, as_json, bool(draw)))
    total = count_inputs(images)
    ranked = top is not None
    show: printing.Printer
    if as_csv or spreadsheet:
        show = table = printing.CsvPrinter(ranked, all_rows, spreadsheet)
        show_failure = table.failure
    else:
        show = printing.json_printer(ranked, every) if as_json else printing.text_printer(ranked)
        show_failure = printing.print_json_failure if as_json else printing.print_text_failure

    def results() -> Iterator[tuple[str, Result]]:
        with connected(ray) as cluster:
            for batch in batches(images):
                new = (each for each in batch if not (pictures and pictures.holds(each.image)))
                yield from predictor.on_ray(cluster, new) if cluster else predictor.here(new)
                sys.stdout.flush()  # the program that sends a path may be waiting for its answer

    count = unread = 0
    quiet = sys.stdout.isatty() or total == 1  # on a terminal, the results are the progress
    for name, result in results() if quiet else tracked(results(), "reading", total):
        count += 1
        if isinstance(result, Answer):
            show(name, result.readings)
            if pictures and result.picture:
                pictures.save(name, result.picture)
            continue
        log.warning("%s: %s.", printing.visible(name), result)
        unread += 1
        if all_rows:
            show_failure(name, result)
    if unread:
        raise GlyphlineError(f"{unread:,} of {count:,} files could not be read.")


@command
def serve(
    model: AnyModel,
    port: Annotated[
        int,
        typer.Option(min=0, max=65535, help="Listen on this port, or on any free one if it is 0."),
    ] = 8000,
    host: Annotated[
        str, typer.Option(help="Listen on this address. Give 0.0.0.0 to let other machines in.")
    ] = "127.0.0.1",
    token: Annotated[
        str | None,
        typer.Option(envvar="GLYPHLINE_TOKEN", help="Require this bearer token from each client."),
    ] = None,
    max_mb: Annotated[
        int, typer.Option(min=1, help="Refuse requests of more megabytes than this.")
    ] = 64,
    max_waiting: Annotated[
        int, typer.Option(min=1, help="Refuse new requests while this many are waiting.")
    ] = 128,
    pattern: Pattern = None,
    length: Length = None,
    words: Words = None,
    min_confidence: MinConfidence = None,
    multi_view: MultiView = None,
    no_token: Annotated[
        bool, typer.Option("--no-token", help="Let other machines in without a token.")
    ] = False,
) -> None:
    """Read images over HTTP: POST an image file to /read."""
    from glyphline.core.threads import use_batch_scheduling
    from glyphline.reading.inputs import read_words
    from glyphline.reading.onnx_model import load_model
    from glyphline.reading.options import Readers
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
        new_token = secrets.token_urlsafe(24) if public and not (token or no_token) else None
        token = token or new_token
        app = reading_app(readers, token, max_mb * 10**6, max_waiting, public or bool(token))
        page = f"{address}/?token={new_token} " if new_token else f"{address}, "
        print(f"Open {page}or POST an image to {address}/read. Press Ctrl-C to stop.")
        if new_token:
            print(f"Programs must send the header `Authorization: Bearer {new_token}`.")
            print("To keep one token across restarts, set GLYPHLINE_TOKEN.")
        sys.stdout.flush()
        use_batch_scheduling()
        run_until_stopped(app, listener)


@command
def drift(
    model: AnyModel,
    folder: Annotated[Path, typer.Argument(help="A folder of new images. It needs no labels.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    page: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a page with example images.")
    ] = None,
    mlflow: Annotated[
        bool, typer.Option("--mlflow", help="Log the check as an MLflow run.")
    ] = False,
) -> None:
    """Check new images for drift from a model's own data, and exit with 3 if there is any."""
    from glyphline.drift.check import check_drift
    from glyphline.drift.outputs import is_drift_page, log_to_mlflow, render_page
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
            print(
                "Check the camera and the cropping. If they are right, choose images to label "
                "with `glyphline pick`."
            )
    if mlflow:
        log_to_mlflow(report, loaded.info, content)
    if report.drifted:
        raise typer.Exit(_DRIFT_EXIT_CODE)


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
    for name, value in _in_words(facts).items():
        print(f"{name:<23} {visible(value)}")


def _in_words(facts: "ExportedInfo") -> dict[str, str]:
    commit = facts.git_commit or "none: it was trained outside a git commit"
    layouts = {
        "right to left": facts.preprocessing.right_to_left,
        "in two rows": facts.preprocessing.two_rows_below,
        "rotated if the image is tall": facts.preprocessing.turns_tall,
    }
    if facts.multi_view:
        augmentation = "always, with five crops (multi_view)"
    elif facts.second_look:
        augmentation = "only when the confidence is low (second_look)"
    else:
        augmentation = "none"
    calibrated = facts.calibration.images if facts.calibration else 0
    theirs = facts.pretrained
    return {
        "Run": facts.run_id,
        "Experiment": facts.experiment,
        "Commit": commit + ", with uncommitted changes" * facts.git_dirty,
        "Data hash": facts.data_hash,
        **({"Pretrained model": theirs.origin, "Its licence": theirs.licence} if theirs else {}),
        "Alphabet": f"{facts.alphabet} ({len(facts.alphabet):,} symbols)",
        "Images": f"{facts.height} pixels high, {'RGB' if facts.channels == 3 else 'grey'}",
        "Text": ", ".join(filter(layouts.get, layouts)) or "one line, left to right",
        "Locator": f"searches photographs at {facts.locator.search_size} pixels"
        if facts.locator
        else "none: it reads crops",
        "Orientation": "either upright or upside down" if facts.both_ways_up else "upright",
        "Test-time augmentation": augmentation,
        "Padding": "trimmed before reading" if facts.trims_padding else "kept",
        "Pattern": facts.pattern or "none",
        "Confidence": f"calibrated on {calibrated:,} images" if calibrated else "not calibrated",
        "Accuracy": f"{facts.estimate} held-out labels" if facts.estimate else "not estimated",
        "Threshold": str(facts.threshold or "none"),
        "Drift profile": f"from {facts.profile.images:,} images" if facts.profile else "none",
        "Format version": str(facts.format_version),
    }
