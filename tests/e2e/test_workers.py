"""Several replicas and several workers, as real processes on logical CPU devices."""

import contextlib
import json
import subprocess
from pathlib import Path

import pytest
from support import (
    all_runs,
    free_port,
    mlflow_client,
    read_csv,
    read_json,
    run,
    tf_config,
    wait_for_checkpoint,
    warmed,
)

SCRIPTS = Path(__file__).parent / "scripts"


@pytest.mark.slow
def test_two_replicas_give_the_gradient_of_one_and_train_on_the_listed_gpus(project):
    shown = json.loads(run("warm-python", SCRIPTS / "two_replicas.py", project / "records").stdout)
    assert shown["gradient_size"] > 0.1
    assert shown["gradient_gap"] < 1e-5 * shown["gradient_size"]
    assert shown["losses"][0] == pytest.approx(shown["losses"][1], rel=1e-6)
    assert shown["weights_on"] == ["CPU:1"]
    assert shown["convolutions_on"] == ["CPU:1", "CPU:2"]
    (only,) = all_runs(mlflow_client("."))
    assert only.data.tags["device"] == "/device:CPU:1, /device:CPU:2"
    assert (
        only.data.tags["chosen.train.batch_size"]
        == "half the usual on 2 GPUs, as 3 folds are trained"
    )


@contextlib.contextmanager
def two_workers(records, monkeypatch):
    """Each in a folder of its own, as on two machines."""
    addresses, workers = [f"127.0.0.1:{free_port()}" for _ in range(2)], []
    settings = ("steps=200", "validations=4", "batch_size=16", "checkpoint_seconds=0.5")
    command = ["warm-python", SCRIPTS / "train_and_digest.py", "train", records, "--out", "keras"]
    command += [f"--set-param=train.{setting}" for setting in settings]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    try:
        for index, name in enumerate(("chief", "other")):
            Path(name).mkdir(exist_ok=True)
            tf_config(monkeypatch, "worker", index, worker=addresses)
            workers.append(subprocess.Popen(command, cwd=name, env=warmed(), **pipes))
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
        "35",
        "70",
        "105",
        "140",
    ]
    (only,) = all_runs(client := mlflow_client("chief"))
    assert (only.info.status, only.data.tags["workers"]) == ("FINISHED", "2")
    points = client.get_metric_history(only.info.run_id, "train_loss")
    first_fold, refit = {*range(25, 141, 25), *range(35, 141, 35)}, [165, 190, 200]
    assert sorted(point.step for point in points) == [*sorted(first_fold), *refit]
