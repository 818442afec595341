"""What a training resumes from, and what it never keeps."""

import itertools
import signal
from pathlib import Path

import numpy as np
import pytest
from imports import ROOT
from support import (
    curves,
    glyphline,
    mlflow_client,
    only_run,
    refused,
    succeeds,
)

from glyphline.pipeline.train import checkpoints, train
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.pipeline.train.trainer import Trainer

pytestmark = pytest.mark.usefixtures("empty_store")


@pytest.mark.slow
def test_a_store_that_has_lost_the_run_gets_the_whole_curves_in_a_new_one(project, monkeypatch):
    line = "train {} --out keras -S train.steps=4 -S train.validations=4"
    line += " -S train.start_from=scratch"
    step, calls = Trainer.step, itertools.count(1)

    def interrupted(trainer, *arguments):
        if next(calls) == 2:
            signal.raise_signal(signal.SIGINT)
        return step(trainer, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", interrupted)
        assert glyphline(line, project / "records").exit_code == 130
    mlflow_client(".").delete_run(only_run().info.run_id)
    said = succeeds(line, project / "records").stderr
    assert "Resuming from step 2" in said
    assert "a new one gets its curves" in said
    assert [step for step, _ in curves(".")["val_loss"]] == [1, 2, 3, 4]


@pytest.mark.slow
def test_what_decides_the_result_is_part_of_the_origin_and_nothing_else(project, monkeypatch):
    training = train.load_and_plan(project / "records", TrainSettings(size="small"))

    def digests(settings=None, manifest=None):
        manifest = training.start.manifest.model_copy(update=manifest)
        settings = training.settings.model_copy(update=settings)
        return checkpoints.digests(manifest, None, settings, training.plan, training.hardware)

    def changed(**updates):
        return [name for name, digest in digests(**updates).items() if digest != first[name]]

    first = digests()
    assert changed(settings={"checkpoint_seconds": 1, "device": "cpu"}) == []
    assert changed(settings={"seed": 1}) == ["parameters"]
    assert changed(manifest={"data_hash": "other"}) == ["data"]
    code = checkpoints.model_code()
    names = {path.relative_to(ROOT / "src/glyphline").as_posix() for path in code}
    assert names > {"model/network.py", "pipeline/train/fit.py", "ctc/loss.py", "core/scores.py"}
    assert "pipeline/evaluate/page.py" not in names
    monkeypatch.setattr(checkpoints, "model_code", lambda: code[1:])
    assert changed() == ["model code"]


@pytest.mark.slow
def test_a_broken_weight_is_never_kept_even_if_the_loss_hides_it(project, monkeypatch):
    def step(trainer, *_):
        kernel = trainer.ema_model.weights[0]
        kernel.assign(np.full(kernel.shape, np.nan))
        return 1.0

    monkeypatch.setattr(Trainer, "step", step)
    line = "train {} -S train.steps=9 -S train.validations=1 -S train.checkpoint_seconds=0"
    line += " -S train.start_from=scratch"
    assert "A weight became nan at step 1" in refused(line, project / "records")
    assert [path.name for path in Path("models/keras.checkpoints").glob("*.npz")] == [
        "step-000000000.npz"
    ]
