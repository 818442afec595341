"""GPUs and several workers. Logical CPU devices stand in, except in the tests marked `gpu`."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from imports import ROOT
from support import (
    activated,
    all_runs,
    free_port,
    mlflow_client,
    read_csv,
    read_json,
    refused,
    render,
    run,
    succeeds,
    wait_for_checkpoint,
    write,
)

from glyphline import GlyphlineError, Reader
from glyphline.ctc.loss import LossOptions
from glyphline.learning import ctc
from glyphline.learning.cluster import place_in_cluster
from glyphline.learning.job import Job
from glyphline.learning.network import build_network
from glyphline.learning.precision import LossScale, in_mixed_precision
from glyphline.learning.quiet_keras import keras
from glyphline.learning.settings import TrainSettings
from glyphline.quiet_tensorflow import tf

HAS_GPU = bool(tf.config.list_physical_devices("GPU"))
SCRIPTS = Path(__file__).parent / "scripts"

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


@pytest.mark.slow
def test_two_replicas_give_the_gradient_of_one_and_train_on_the_listed_gpus(project):
    shown = json.loads(run(sys.executable, SCRIPTS / "two_replicas.py", project / "records").stdout)
    assert shown["gradient_size"] > 0.1
    assert shown["gradient_gap"] < 1e-5 * shown["gradient_size"]
    assert shown["losses"][0] == pytest.approx(shown["losses"][1], rel=1e-6)
    assert shown["weights_on"] == ["CPU:1"]
    assert shown["convolutions_on"] == ["CPU:1", "CPU:2"]
    (only,) = all_runs(mlflow_client("."))
    assert only.data.tags["device"] == "/device:CPU:1, /device:CPU:2"
    assert only.data.tags["chosen.train.batch_size"] == "for 409 images on 2 GPUs"


def test_mixed_precision_computes_in_half_but_not_the_logits():
    plain = build_network(16, 1, 5, 4)
    mixed = in_mixed_precision(plain)
    outputs = [one.output.dtype for one in mixed.layers if isinstance(one, keras.layers.Conv2D)]
    assert outputs == ["float16"] * (len(outputs) - 1) + ["float32"]
    assert {weight.dtype for weight in mixed.weights} == {"float32"}
    images = np.random.default_rng(0).integers(0, 256, (2, 16, 32, 1), np.uint8)
    np.testing.assert_allclose(mixed(images), plain(images), atol=0.02)


def test_the_loss_scale_halves_at_an_overflow_and_creeps_back():
    scale = LossScale(8)
    for finite, factor in [(False, 4), *[(True, 4)] * 499, (True, 8)]:
        scale.note(finite)
        assert scale.factor == factor


@pytest.mark.slow
def test_a_step_that_overflows_changes_no_weight(project):
    job = Job(project / "records", TrainSettings(mixed_precision=True, batch_size=2))
    trainer, batches = job.trainer(), iter(job.training())
    first = trainer.values()[0]
    trainer.tally.loss_scale.factor = 2.0**40
    assert np.isfinite(trainer.step(batches, 0.01, 1))
    assert trainer.tally.loss_scale.factor == 2.0**39
    assert np.array_equal(trainer.values()[0], first)
    trainer.tally.loss_scale.factor = 8
    trainer.step(batches, 0.01, 1)
    assert not np.array_equal(trainer.values()[0], first)


@pytest.mark.slow
def test_a_model_trained_in_mixed_precision_exports_and_reads_on_a_cpu(project):
    options = "-S train.steps=5 -S train.batch_size=8 -S train.learning_rate=0.001"
    line = f"train {{}} {options} -S train.mixed_precision=true -S train.start_from={{}}"
    succeeds(line, project / "records", project / "keras")
    assert b"float16" not in Path("models/keras/model.keras").read_bytes()
    succeeds("export models/keras --records {} -S export.check_images=4", project / "records")
    assert Reader("models/model.onnx").read(render("1007", seed=9999)).text == "1007"


def tf_config(monkeypatch, kind, index, **cluster):
    config = {"cluster": cluster, "task": {"type": kind, "index": index}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))


def test_the_chief_or_else_the_first_worker_leads(monkeypatch):
    assert place_in_cluster() == (0, 1)
    tf_config(monkeypatch, "worker", 0, worker=["a:1", "b:1"])
    assert place_in_cluster() == (0, 2)
    tf_config(monkeypatch, "worker", 0, worker=["a:1", "b:1"], chief=["c:1"])
    assert place_in_cluster() == (1, 3)
    monkeypatch.setenv("TF_CONFIG", "{'cluster': 1}")
    with pytest.raises(GlyphlineError, match="TF_CONFIG: Invalid JSON"):
        place_in_cluster()


@pytest.mark.parametrize(
    ("index", "cluster", "cause"),
    [
        (2, {"worker": ["a:1", "b:1"]}, "no worker with index 2"),
        (0, {"worker": ["a:1", "a:1"]}, "each address once"),
        (0, {"worker": ["a:1", "b"]}, "HOST:PORT"),
        (0, {"worker": ["a:1"], "ps": ["b:1"]}, "cluster.ps: should be 'chief' or 'worker'"),
    ],
)
def test_a_slip_in_tf_config_is_named(monkeypatch, index, cluster, cause):
    tf_config(monkeypatch, "worker", index, **cluster)
    with pytest.raises(GlyphlineError, match=cause):
        place_in_cluster()


@contextlib.contextmanager
def two_workers(records, monkeypatch):
    """Each in a folder of its own, as on two machines."""
    addresses, workers = [f"127.0.0.1:{free_port()}" for _ in range(2)], []
    settings = ("steps=200", "validations=4", "checkpoint_seconds=0.5")
    command = [sys.executable, SCRIPTS / "train_and_digest.py", "train", records, "--out", "keras"]
    command += [f"--set-param=train.{setting}" for setting in settings]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    try:
        for index, name in enumerate(("chief", "other")):
            Path(name).mkdir(exist_ok=True)
            tf_config(monkeypatch, "worker", index, worker=addresses)
            workers.append(subprocess.Popen(command, cwd=name, env=activated(), **pipes))
        yield workers
    finally:
        for worker in workers:
            worker.kill()
            worker.communicate()


@pytest.mark.slow
def test_two_workers_recover_from_a_lost_one_and_end_with_the_same_weights(project, monkeypatch):
    with two_workers(project / "records", monkeypatch) as (chief, other):
        wait_for_checkpoint("chief/keras", 60, chief)
        other.kill()
        said = chief.communicate(timeout=120)[1]
    assert chief.returncode == 1
    assert said.splitlines()[-1].startswith("Error: Another worker has stopped")

    with two_workers(project / "records", monkeypatch) as workers:
        (ours, said), (theirs, more) = (worker.communicate(timeout=300) for worker in workers)
    assert [worker.returncode for worker in workers] == [0, 0], said + more
    assert "Resuming from step" in said
    assert ours.splitlines()[0] == theirs.splitlines()[0]
    assert not list(Path("other").iterdir())
    alone, together = (read_json(one, "keras/model.json") for one in (project, "chief"))
    assert together["val_accuracy"] == pytest.approx(alone["val_accuracy"], abs=0.03)
    assert [row["step"] for row in read_csv("chief/keras/history.csv")] == [
        "50",
        "100",
        "150",
        "200",
    ]
    (only,) = all_runs(client := mlflow_client("chief"))
    assert (only.info.status, only.data.tags["workers"]) == ("FINISHED", "2")
    points = client.get_metric_history(only.info.run_id, "train_loss")
    assert sorted(point.step for point in points) == list(range(25, 201, 25))


@pytest.mark.gpu
@needs_gpu
def test_the_loss_runs_on_the_gpu_and_equals_the_cpus():
    logits = np.random.default_rng(0).normal(size=(3, 20, 6)).astype(np.float32)
    labels, results = tf.ragged.constant([[1, 1, 2], [5], [3, 4]]).to_sparse(), []
    for device in "CPU:0", "GPU:0":
        with tf.device(device):
            scores, frames = tf.identity(logits), tf.constant([20, 9, 15])
            results.append(ctc.losses_and_gradient(labels, scores, frames, 1.0, LossOptions()))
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
