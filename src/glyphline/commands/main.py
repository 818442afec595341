"""The `glyphline` program."""

from importlib.metadata import version
from typing import Annotated

import typer

from glyphline.cli.shell import build_app, run_app
from glyphline.commands import (
    download,
    drift,
    dump,
    info,
    init,
    label,
    pick,
    predict,
    send,
    serve,
    stamp,
    ui,
)
from glyphline.stages import convert, evaluate, export, prepare, register, train

_STAGES = prepare, convert, train, export, evaluate, register
# Each has a function of its name.
_MODULES = label, init, *_STAGES, predict, serve, pick, drift, download, info, ui, dump, send, stamp
app = build_app(*(getattr(module, module.__name__.rpartition(".")[2]) for module in _MODULES))


def _show(wanted: bool) -> None:
    if wanted:
        print(f"glyphline {version('glyphline')}")
        raise typer.Exit


_Version = Annotated[bool, typer.Option("--version", callback=_show, help="Print the version.")]


@app.callback()
def _options(_: _Version = False) -> None:
    """Turn labelled images of short text into a small, fast, tracked OCR model."""


def main() -> None:
    run_app(app)
