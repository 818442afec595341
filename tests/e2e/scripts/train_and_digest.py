"""The `glyphline` program, which also prints a digest of the trainer's last variables."""

import hashlib

from glyphline.commands.main import main
from glyphline.pipeline.train import train

loop = train.loop


def with_digest(setup, state, trainer, *callbacks):
    network = loop(setup, state, trainer, *callbacks)
    assert not state.restarts
    print(hashlib.sha256(b"".join(value.tobytes() for value in trainer.values())).hexdigest())
    return network


train.loop = with_digest
main()
