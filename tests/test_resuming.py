"""Stopping a training in every way, and carrying on."""

import contextlib
import json
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import (
    activated,
    all_runs,
    glyphline,
    mlflow_client,
    read_json,
    refused,
    snapshot,
    succeeds,
    wait_for_checkpoint,
    weights_of,
)

from glyphline import GlyphlineError, interrupts
from glyphline.learning import resuming
from glyphline.learning.checkpoints import Checkpoint, Checkpoints, Header
from glyphline.learning.fit import Hooks
from glyphline.learning.job import Job
from glyphline.learning.settings import TrainSettings
from glyphline.learning.trainer import Trainer

# As the `project` fixture trains, without a break.
TRAIN = "train records --out keras -S train.steps=200 -S train.validations=4"
ORIGIN = {"data": "a", "parameters": "b"}

pytestmark = pytest.mark.usefixtures("empty_store")


@contextlib.contextmanager
def training(seconds):
    command = ["glyphline", *TRAIN.split(), "-S", f"train.checkpoint_seconds={seconds}"]
    with subprocess.Popen(command, env=activated(), stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def curves(folder):
    client = mlflow_client(folder)
    (run,) = all_runs(client)
    keys = [key for key in run.data.metrics if key.startswith(("train_", "val_", "learn", "best_"))]
    history = {key: client.get_metric_history(run.info.run_id, key) for key in keys}
    return {key: sorted((one.step, one.value) for one in history[key]) for key in keys}


def only_run():
    (run,) = all_runs(mlflow_client("."))
    return run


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
        process.send_signal(signal.SIGSTOP)
        assert "Another command is writing" in refused(TRAIN)
        assert only_run().info.status == "RUNNING"
        process.kill()
        assert f"Resuming from step {step}," in process.communicate()[1]
    *_, before, newest = sorted(Path("keras.checkpoints").glob("step-*"))
    newest.write_bytes(newest.read_bytes()[:-9999])

    with training(0) as process:
        wait_for_checkpoint("keras", int(newest.stem[5:]) + 30, process)
        # From here on a checkpoint does not fit, as on a full disk.
        psutil.Process(process.pid).rlimit(psutil.RLIMIT_FSIZE, (1_000_000, 1_000_000))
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


@pytest.mark.slow
def test_a_store_that_has_lost_the_run_gets_the_whole_curves_in_a_new_one(project, monkeypatch):
    line = "train {} --out keras -S train.steps=4 -S train.validations=4"
    step = Trainer.step

    def interrupted(trainer, *arguments):
        if trainer.tally.steps == 1:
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
    job = Job(project / "records", TrainSettings())
    first = resuming.origin(job)

    def changed(**replaced):
        with monkeypatch.context() as patch:
            for name, update in replaced.items():
                patch.setattr(job, name, getattr(job, name).model_copy(update=update))
            return [name for name, digest in resuming.origin(job).items() if digest != first[name]]

    assert changed(settings={"checkpoint_seconds": 1, "device": "cpu"}) == []
    assert changed(settings={"seed": 1}) == ["parameters"]
    assert changed(manifest={"data_hash": "other"}) == ["data"]
    monkeypatch.setattr(resuming, "_LIBRARY", Path(shutil.copytree(resuming._LIBRARY, "copy")))
    Path("copy/review/page.py").write_text("changed")
    assert changed() == []
    Path("copy/learning/network.py").write_text("changed")
    assert changed() == ["model code"]


@pytest.mark.slow
def test_a_broken_weight_is_never_kept_even_if_the_loss_hides_it(project, monkeypatch):
    def step(trainer, *_):
        kernel = trainer.averaged.weights[0]
        kernel.assign(np.full(kernel.shape, np.nan))
        return 1.0

    monkeypatch.setattr(Trainer, "step", step)
    job = Job(project / "records", TrainSettings(steps=9, validations=1))
    with pytest.raises(GlyphlineError, match="A weight became nan at step 1"):
        job.fit(Hooks(print, after_step=lambda take: take()))


def saved(*steps):
    checkpoints = Checkpoints(Path("out"))
    for step in steps:
        header = Header(origin=ORIGIN, run_id="r", step=step)
        checkpoints.save(Checkpoint(header, [np.arange(999.0) + step]))
    return sorted(checkpoints.folder.glob("step-*"))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda _: b"",
        lambda x: x[:-1000],
        lambda x: x[:5000] + b"?" + x[5001:],
        lambda x: bytes(len(x)),
    ],
    ids=["empty", "cut", "one byte", "zeros"],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(spoil):
    older, newer = saved(1, 2, 3)
    newer.write_bytes(spoil(newer.read_bytes()))
    found = Checkpoints(Path("out")).newest(ORIGIN)
    assert (found.header.step, found.arrays[0][0]) == (2, 2)
    older.write_bytes(spoil(older.read_bytes()))
    assert Checkpoints(Path("out")).newest(ORIGIN) is None


def test_the_checkpoints_of_another_training_give_way_and_a_users_file_stays():
    saved(8, 9)
    assert Checkpoints(Path("out")).newest(ORIGIN | {"data": "other"}) is None
    (only,) = saved(0)
    assert json.loads(np.load(only)["arr_0"].tobytes())["format_version"] == 1
    Path("out.checkpoints/notes.txt").touch()
    Checkpoints(Path("out")).remove()
    assert set(snapshot("out.checkpoints")) == {Path("notes.txt"), Path(".gitignore")}


def test_the_first_interrupt_waits_and_the_second_does_not():
    seen = []

    def interrupt(times):
        with interrupts.deferred() as waiting:
            for _ in range(times):
                signal.raise_signal(signal.SIGINT)
                seen.append(waiting())

    for times in 1, 2:
        with pytest.raises(KeyboardInterrupt):
            interrupt(times)
    assert seen == [signal.SIGINT] * 2
