"""The `glyphline` program, which also prints a digest of the trainer's last variables."""

import hashlib

from glyphline.commands.main import main
from glyphline.pipeline.train import train

fit = train.fit


def with_digest(model, batches, plan, hardware, resume, callbacks=()):
    trainers = set()
    noting = (*callbacks, lambda _, trainer: trainers.add(trainer))
    fitted = fit(model, batches, plan, hardware, resume, noting)
    assert not fitted.state.restarts
    (trainer,) = trainers
    print(hashlib.sha256(b"".join(value.tobytes() for value in trainer.values())).hexdigest())
    return fitted


train.fit = with_digest
main()
