"""Leaving the plateau, recovering from a stall, and failing to learn."""

import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import (
    all_runs,
    mlflow_client,
    read_csv,
    read_json,
    refused,
    render,
    snapshot,
    succeeds,
)
from training import new_trainer

from glyphline.pipeline.train import diagnostics, starts
from glyphline.pipeline.train.optimiser import Schedule
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.pipeline.train.training import load_and_plan

RNG = random.Random(0)
SUMS = [f"{RNG.randrange(10)}{RNG.choice('+-x')}{RNG.randrange(10)}=" for _ in range(200)]

pytestmark = pytest.mark.usefixtures("empty_store")


def sums_far_from_the_edges():
    rng = np.random.default_rng(0)
    Path("images").mkdir()
    for number, text in enumerate(SUMS * 2):
        page = np.pad(render(text, number), ((0, 0), (90, 90)), constant_values=240)
        speckled = (page + rng.normal(0, 60, page.shape)).clip(0, 255).astype(np.uint8)
        Image.fromarray(speckled).save(f"images/{text}_{number}.png")
    succeeds("convert images --out records -S convert.height=16")


def accuracy_after(steps, settings):
    training = load_and_plan(Path("records"), settings)
    plan, trainer, batches = (
        training.plan,
        new_trainer(training),
        iter(training.batches.training(0)),
    )
    schedule = Schedule.of(plan.steps, plan.learning_rate, plan.flat_start)
    for step in range(1, steps + 1):
        trainer.step(batches, schedule.at(step))
    return trainer.validate(training.batches.validation).accuracy


@pytest.mark.slow
def test_real_captchas_leave_the_plateau_on_the_default_schedule(public_data):
    succeeds("convert {} --out records", public_data / "arithmetic.zip")
    assert accuracy_after(200, TrainSettings(seed=1, start_from="scratch")) > 0.8


@pytest.mark.slow
def test_the_flat_start_finds_patterned_text_far_from_the_edges():
    sums_far_from_the_edges()
    assert accuracy_after(200, TrainSettings(seed=1, start_from="scratch")) > 0.8


@pytest.mark.slow
def test_a_real_stall_is_noticed_and_recovered_from(project, monkeypatch):
    build, built = starts.build_network, []

    def dead_at_first(*arguments):
        built.append(network := build(*arguments))
        if len(built) <= 2:  # the first is built only to count its weights
            network.set_weights([0 * weight for weight in network.get_weights()])
        return network

    monkeypatch.setattr(starts, "build_network", dead_at_first)
    options = "-S train.flat_start=0 -S train.batch_size=8 -S train.steps=900 -S train.augment=0"
    options += " -S train.size=small"
    result = succeeds(f"train {{}} --out keras {options}", project / "records")
    assert "Training has stalled" in result.stderr
    assert read_json("keras/model.json")["val_accuracy"] > 0.8
    assert all_runs(mlflow_client("."))[0].data.metrics["restarts"] == 1
    steps = [int(row["step"]) for row in read_csv("keras/history.csv")]
    assert steps == sorted(set(steps))


@pytest.mark.slow
def test_wrong_labels_fail_with_causes_and_leave_the_earlier_model(project, monkeypatch):
    Path("images").mkdir()
    for number in range(300):
        render(f"{RNG.randrange(1000):03}", number).save(
            f"images/{RNG.randrange(1000):03}_{number}.png"
        )
    succeeds("convert images --out records -S convert.height=16 -S convert.check_labels=false")
    before = snapshot(shutil.copytree(project / "keras", "keras"))
    line = "train records --out keras -S train.steps=300 -S train.batch_size=8 -S train.size=small"
    message = refused(line)
    assert "did not learn" in message
    assert "labels do not match the images (see records/samples.png)" in message
    assert snapshot("keras") == before
    assert "The model is in keras-unlearnt" in message
    assert read_json("keras-unlearnt/model.json")["val_accuracy"] < 0.1
    (only,) = all_runs(mlflow_client("."))
    assert (only.info.status, only.data.tags["outcome"]) == ("FAILED", "unlearnt")
    monkeypatch.setattr(diagnostics, "_FAIR_STEPS", 1)
    kept = succeeds(f"{line} -S train.must_learn=false -S train.steps=1")
    assert "Warning: The model did not learn" in kept.stderr
    assert snapshot("keras") != before
