"""The `glyphline` program."""

from .convert import convert
from .dump import dump
from .evaluate import evaluate
from .export import export
from .info import info
from .init import init
from .predict import predict
from .prepare import prepare
from .register import register
from .send import send
from .shell import run_commands
from .stamp import stamp
from .train import train
from .ui import ui

COMMANDS = (
    *(init, prepare, convert, train, export, evaluate, register),
    *(predict, info, ui, dump, send, stamp),
)


def main() -> None:
    run_commands(
        *COMMANDS,
        description="Turn labelled images of short text into a small, fast, tracked reader.",
    )
