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
from .shell import run_commands
from .stamp import stamp
from .train import train

COMMANDS = (init, prepare, convert, train, export, evaluate, register, predict, info, dump, stamp)


def main() -> None:
    run_commands(
        *COMMANDS,
        description="Turn labelled images of short text into a small, fast, tracked reader.",
    )
