"""GPUs and mixed precision. A CPU stands in, except in the tests marked `gpu`."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from imports import ROOT
from support import (
    SCRATCH,
    all_runs,
    mlflow_client,
    refused,
    render,
    run,
    succeeds,
    write,
)
from training import new_trainer

from glyphline import Reader
from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.ctc.loss import LossOptions
from glyphline.model.base import Base
from glyphline.model.network import build_network, in_mixed_precision
from glyphline.pipeline.train import hardware
from glyphline.pipeline.train.ctc_model import losses_and_gradient
from glyphline.pipeline.train.optimiser import Rates
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.pipeline.train.trainer import Trainer
from glyphline.pipeline.train.training import load_and_plan

HAS_GPU = bool(tf.config.list_physical_devices("GPU"))

needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="TensorFlow sees no GPU")


@pytest.mark.skipif(HAS_GPU, reason="there is a GPU")
def test_asking_for_a_gpu_where_there_is_none_is_an_error(project):
    assert "sees no GPU" in refused("train {} -S train.device=GPU", project / "records")
    assert not list(Path().iterdir())


@pytest.mark.parametrize(("listed", "installs"), [("GPU 0: A100", True), ("No devices", False)])
def test_make_installs_cuda_if_there_is_an_nvidia_gpu(listed, installs, monkeypatch):
    write("bin/nvidia-smi", f"#!/bin/sh\necho '{listed}'\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").resolve()), prepend=":")
    for name in "GPU", "MAKEFLAGS":
        monkeypatch.delenv(name, raising=False)
    plan = run("make", "--dry-run", "--always-make", "repro", cwd=ROOT).stdout
    assert ("requirements-gpu.txt" in plan) == installs


def test_mixed_precision_computes_in_half_but_not_the_logits():
    plain = build_network(16, 1, 5, 4)
    mixed = in_mixed_precision(plain)
    outputs = [one.output.dtype for one in mixed.layers if isinstance(one, keras.layers.Conv2D)]
    assert outputs == ["float16"] * (len(outputs) - 1) + ["float32"]
    assert {weight.dtype for weight in mixed.weights} == {"float32"}
    images = np.random.default_rng(0).integers(0, 256, (2, 16, 32, 1), np.uint8)
    np.testing.assert_allclose(mixed(images), plain(images), atol=0.02)


@pytest.mark.slow
def test_a_model_trained_in_mixed_precision_exports_and_reads_on_a_cpu(project):
    options = "-S train.steps=5 -S train.batch_size=8 -S train.learning_rate=0.001"
    line = f"train {{}} {options} -S train.mixed_precision=true -S train.start_from={{}}"
    succeeds(line, project / "records", project / "keras")
    assert b"float16" not in Path("models/keras/model.keras").read_bytes()
    succeeds("export models/keras --records {} -S export.check_images=4", project / "records")
    assert Reader("models/model.onnx").read(render("1007", seed=9999)).text == "1007"


@pytest.mark.parametrize(
    ("flags", "limit", "found"),
    [
        ("avx2 avx512_bf16", "ALL", True),
        ("avx2 avx512f", "ALL", False),
        ("avx512_bf16", "AVX2", False),
    ],
)
def test_bfloat16_needs_the_processor_and_onednn(monkeypatch, flags, limit, found):
    Path("cpuinfo").write_text(f"flags : {flags}\n")
    monkeypatch.setattr(hardware, "_CPU_INFO", Path("cpuinfo"))
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", limit)
    assert hardware.has_bfloat16() == found


@pytest.mark.slow
def test_the_base_trains_in_bfloat16_and_is_stored_in_float32(project, empty_store, monkeypatch):
    monkeypatch.setattr(hardware, "has_bfloat16", lambda: True)  # it is emulated, if need be
    options = (
        "-S train.steps=6 -S train.batch_size=4 -S train.validations=1 -S train.last_fit=false"
    )
    said = succeeds(f"train {project}/records -S train.start_from=builtin {options}").stderr
    assert "train.mixed_precision=true: the processor has bfloat16" in said
    assert "skipped_steps" not in all_runs(mlflow_client("."))[0].data.metrics  # no loss scale
    network = keras.saving.load_model("models/keras/model.keras")
    assert {layer.dtype_policy.name for layer in network.layers} == {"float32"}
    assert not np.array_equal(network.get_weights()[15], Base.load().weights[15])


@pytest.mark.slow
def test_a_step_that_overflows_changes_no_weight_and_the_loss_scale_halves_and_creeps_back(project):
    training = load_and_plan(
        project / "records", TrainSettings(mixed_precision=True, batch_size=2, size="small")
    )
    trainer, batches = new_trainer(training), iter(training.batches.training(0))
    rates = Rates(0.01, 1, 1)
    before, scale = trainer._network.get_weights(), trainer.optimizer.dynamic_scale
    first = before[0]
    scale.assign(2.0**40)
    assert np.isfinite(trainer.step(batches, rates))
    assert scale.numpy() == 2.0**39
    assert trainer.skipped
    assert all(map(np.array_equal, trainer._network.get_weights(), before))  # batch norm's too
    scale.assign(4)
    trainer.optimizer.step_counter.assign(498)
    for expected in 4, 8:
        trainer.step(batches, rates)
        assert scale.numpy() == expected
    assert not trainer.skipped
    assert not np.array_equal(trainer.values()[0], first)
    assert any(value.shape == () and value == 8 for value in trainer.values())  # for a checkpoint


@pytest.mark.slow
def test_steps_that_overflow_are_survived_counted_and_shown(project, empty_store, monkeypatch):
    step, calls = Trainer.step, itertools.count()

    def overflowing(trainer, *arguments):
        if next(calls) not in (1, 2):
            return step(trainer, *arguments)
        trainer.skipped = True
        return float("nan")

    monkeypatch.setattr(Trainer, "step", overflowing)
    options = f"-S train.steps=4 -S train.batch_size=2 -S train.mixed_precision=true {SCRATCH}"
    said = succeeds(f"train {project}/records {options} -S train.validations=1").stderr
    skipped = all_runs(mlflow_client("."))[0].data.metrics["skipped_steps"]
    assert skipped >= 2
    assert f"{skipped:.0f} step(s) overflowed" in said


@pytest.mark.gpu
@needs_gpu
def test_the_loss_runs_on_the_gpu_and_equals_the_cpus():
    logits = np.random.default_rng(0).normal(size=(3, 20, 6)).astype(np.float32)
    labels, results = tf.ragged.constant([[1, 1, 2], [5], [3, 4]]).to_sparse(), []
    for device in "CPU:0", "GPU:0":
        with tf.device(device):
            scores, frames = tf.identity(logits), tf.constant([20, 9, 15])
            results.append(losses_and_gradient(labels, scores, frames, 1.0, LossOptions()))
        assert results[-1][0].backing_device.endswith(device)
    for on_cpu, on_gpu in zip(*results, strict=True):
        np.testing.assert_allclose(on_gpu, on_cpu, rtol=1e-3, atol=1e-3)


@pytest.mark.gpu
@needs_gpu
def test_a_model_from_the_gpu_learns_and_reads_on_a_cpu(project):
    succeeds("train {} -S train.steps=300 -S train.device=gpu", project / "records")
    assert "GPU" in all_runs(mlflow_client("."))[0].data.tags["device"]
    succeeds("export models/keras --records {}", project / "records")
    assert Reader("models/model.onnx").read(render("1007", seed=9999)).text == "1007"


@pytest.mark.slow
def test_the_gpu_check_runs_through_and_says_what_it_found():
    as_module = "import runpy; runpy.run_module('glyphline.commands.gpu_check', None, '__main__')"
    report = run("warm-python", "-c", as_module).stdout.splitlines()
    assert sum(line.startswith("ok ") for line in report) == 5
    assert ("No GPU was found" in report[-1]) != HAS_GPU
    assert not list(Path().iterdir())
