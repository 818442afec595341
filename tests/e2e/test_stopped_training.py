"""A real training that is stopped in every way, and carries on."""

import contextlib
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from support import (
    curves,
    only_run,
    read_json,
    refused,
    snapshot,
    succeeds,
    wait_for_checkpoint,
    warmed,
    weights_of,
)
from warm import pid_behind

pytestmark = pytest.mark.usefixtures("empty_store")


# As the `project` fixture trains, without a break.
TRAIN = "train records --out keras -S train.steps=200 -S train.validations=4"
TRAIN += " -S train.start_from=scratch"


@contextlib.contextmanager
def training(seconds):
    command = ["glyphline", *TRAIN.split(), "-S", f"train.checkpoint_seconds={seconds}"]
    with subprocess.Popen(command, env=warmed(), stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.slow
def test_a_training_that_is_stopped_again_and_again_ends_as_an_unbroken_one(project):
    for name in "records", "keras":
        shutil.copytree(project / name, name)
    earlier = snapshot("keras")

    with training(999) as process:  # Ctrl-C writes a checkpoint of its own
        wait_for_checkpoint("keras", 0, process)
        while "val_loss" not in only_run().data.metrics:
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
    assert (process.returncode, only_run().info.status) == (130, "KILLED")
    assert not list(Path().glob(".*partial*"))
    step = wait_for_checkpoint("keras", 50, process)

    with training(0) as process:
        wait_for_checkpoint("keras", step + 30, process)
        (paused := psutil.Process(pid_behind(process))).suspend()
        try:
            assert "Another command is writing" in refused(TRAIN)
            assert only_run().info.status == "RUNNING"
        finally:
            paused.kill()
        assert f"Resuming from step {step}," in process.communicate()[1]
    *_, before, newest = sorted(Path("keras.checkpoints").glob("step-*"))
    newest.write_bytes(newest.read_bytes()[:-9999])

    with training(0) as process:
        wait_for_checkpoint("keras", int(newest.stem[5:]) + 30, process)
        # From here on a checkpoint does not fit, as on a full disk.
        psutil.Process(pid_behind(process)).rlimit(psutil.RLIMIT_FSIZE, (1_000_000, 1_000_000))
        said = process.communicate()[1]
    assert f"{newest.name}, which is damaged" in said
    assert f"Resuming from step {int(before.stem[5:])}," in said
    assert said.splitlines()[-1].startswith("Error: Cannot write a checkpoint")
    assert snapshot("keras") == earlier

    assert "Resuming from step" in succeeds(TRAIN).stderr
    assert weights_of("keras") == weights_of(project / "keras")
    assert Path("keras/history.csv").read_bytes() == earlier[Path("history.csv")]
    hard = [read_json(one, "keras/model.json")["hard_samples"] for one in (".", project)]
    assert hard[0] == hard[1] != {}
    assert curves(".") == curves(project)
    run = only_run()
    assert (run.info.status, "stopped_because" in run.data.tags) == ("FINISHED", False)
    assert "No model" not in run.data.tags["mlflow.note.content"]
    assert read_json("keras/model.json")["info"]["run_id"] == run.info.run_id
    left = {path.name for path in Path().iterdir() if not path.name.startswith("ml")}
    assert left == {"keras", "records"}
