"""The `glyphline` program, which also prints a digest of the trainer's last variables."""

import hashlib

from glyphline.commands.main import main
from glyphline.pipeline.train import train

fit_reader = train.fit_reader


def with_digest(*arguments):
    fitted, folds = fit_reader(*arguments)
    assert not fitted.state.restarts
    print(hashlib.sha256(b"".join(each.tobytes() for each in fitted.trainer.values())).hexdigest())
    return fitted, folds


train.fit_reader = with_digest
main()
