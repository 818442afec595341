"""The `glyphline` program."""

from .convert import convert
from .evaluate import evaluate
from .export import export
from .predict import predict
from .prepare import prepare
from .register import register
from .shell import run_commands
from .train import train

COMMANDS = (prepare, convert, train, export, evaluate, register, predict)


def main() -> None:
    run_commands(
        *COMMANDS,
        description="Turn labelled images of short text into a small, fast, tracked reader.",
    )
