"""The `glyphline` program."""

from importlib.metadata import version
from typing import Annotated

import typer

from glyphline.cli.shell import build_app, run_app
from glyphline.commands.labelling import label, pick
from glyphline.commands.project import dump, init, stamp
from glyphline.commands.reading import drift, info, predict, serve
from glyphline.commands.tracking import download, send, ui
from glyphline.stages.convert import convert
from glyphline.stages.evaluate import evaluate
from glyphline.stages.export import export
from glyphline.stages.prepare import prepare
from glyphline.stages.register import register
from glyphline.stages.train import train

_STAGES = prepare, convert, train, export, evaluate, register
app = build_app(
    label, init, *_STAGES, predict, serve, pick, drift, download, info, ui, dump, send, stamp
)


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
