"""The local store when its folder moves or is shared, and what is kept out of messages."""

import contextlib
import os
import shutil
import sqlite3
import subprocess
import threading
from pathlib import Path

import psutil
import pytest
from support import all_runs, mlflow_client, warmed
from warm import pid_behind

from glyphline.records.manifest import Manifest
from glyphline.tracking import outbox
from glyphline.tracking.run import Run
from glyphline.tracking.runs import start_run
from glyphline.tracking.store import open_store, short_cause


def logged_file(project, experiment="glyphline"):
    records = project / "records"
    with start_run(experiment, records, Manifest.load(records), None, None) as box:
        box.log_file("note.txt", b"kept")
    return box.run.id


@pytest.fixture
def store(project):
    """A copy of the project's store and artifacts, here."""
    shutil.copy(project / "mlflow.db", ".")
    shutil.copytree(project / "mlruns", "mlruns")


@pytest.mark.parametrize("name", ["moved", "50%25 off? #1"])
def test_a_copy_writes_nothing_in_its_original(project, store, name):
    Path(name).mkdir()
    for path in "mlflow.db", "mlruns":
        shutil.move(path, name)
    with contextlib.chdir(name):
        for experiment in "glyphline", "new":
            run_id = logged_file(project, experiment)
            assert list(Path("mlruns").glob(f"*/{run_id}/artifacts/note.txt"))
            assert not list((project / "mlruns").glob(f"*/{run_id}"))
        with open_store() as client:
            assert all(client.list_artifacts(one.info.run_id) for one in all_runs(client))
            places = [one.info.artifact_uri for one in all_runs(client)]
            places.append(client.get_model_version_download_uri("glyphline", "1"))
    assert not any(str(project) in place for place in places)
    assert list(Path().iterdir()) == [Path(name)]


def test_artifacts_that_the_user_keeps_elsewhere_stay_there(project, store):
    place = Path("share/mlruns/team").resolve()
    mlflow_client(".").create_experiment("team", str(place))
    place.mkdir(parents=True)
    first = logged_file(project, "team")
    Path("share").rename("unmounted")
    with open_store() as client:
        assert client.get_experiment_by_name("team").artifact_location == str(place)
        assert client.get_run(first).info.artifact_uri.startswith(str(place))


@pytest.mark.slow
@pytest.mark.parametrize("uri", ["", "sqlite:///other.db"])
def test_an_experiment_in_a_passing_copy_logs_to_the_original(project, monkeypatch, uri):
    original, copy = Path("sub").resolve(), Path(".dvc/tmp/exps/tmp1").resolve()
    for folder in original, copy / ".dvc", copy / "sub":
        folder.mkdir(parents=True)
    for name, value in (
        ("DVC_ROOT", Path.cwd()),
        ("DVC_EXP_NAME", "x"),
        ("MLFLOW_TRACKING_URI", uri),
    ):
        monkeypatch.setenv(name, str(value))
    with contextlib.chdir(copy / "sub"):
        logged_file(project)
    assert not list((copy / "sub").iterdir())
    assert (original / (uri[10:] or "mlflow.db")).is_file()
    assert list(original.glob("mlruns/*/*/artifacts/note.txt"))


@pytest.mark.slow
def test_processes_that_start_together_share_a_new_store_and_a_later_one_marks_them(project):
    script = f"""
import os, pathlib, sys
from glyphline.tracking.runs import Manifest, start_run
print(flush=True), sys.stdin.readline()
records = pathlib.Path({str(project / "records")!r})
with start_run("new", records, Manifest.load(records), None, None):
    print(flush=True), sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0, "env": warmed()}
    with contextlib.ExitStack() as stack:
        command = ["warm-python", "-c", script]
        both = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(2)]
        assert all(process.stdout.readline() for process in both)
        assert all(process.stdin.write(b"\n") for process in both)
        assert all(process.stdout.readline() for process in both)
        (victim := psutil.Process(pid_behind(both[0]))).kill()
        victim.wait()
        both[0].wait()
        logged_file(project, "new")
        runs = all_runs(mlflow_client("."))
    assert sorted(one.info.status for one in runs) == ["FINISHED", "KILLED", "RUNNING"]
    assert sorted(one.info.run_name for one in runs) == [f"images #{n}" for n in (1, 2, 3)]


@pytest.mark.slow
def test_a_store_whose_creation_was_cut_short_is_created_anew(project):
    Path("mlflow.db.unfinished").touch()
    with contextlib.closing(sqlite3.connect("mlflow.db")) as half:
        half.execute("CREATE TABLE runs (run_uuid TEXT)")
    first = logged_file(project)
    Path("mlflow.db.unfinished").touch()  # never at the cost of a run
    assert {first, logged_file(project)} == {
        one.info.run_id for one in all_runs(mlflow_client("."))
    }
    assert not Path("mlflow.db.unfinished").exists()


def test_a_database_error_is_one_line_that_names_the_cause(store, capfd):
    with open_store() as client, contextlib.closing(sqlite3.connect("mlflow.db")) as raw:
        (found,) = all_runs(client)
        raw.execute("CREATE TRIGGER t BEFORE INSERT ON metrics BEGIN SELECT no_room(); END")
        with pytest.raises(Exception, match="no_room") as caught:
            client.log_metric(found.info.run_id, "loss", 1)
    assert "no_room" in short_cause(caught.value)
    assert "Traceback" not in capfd.readouterr().err


def test_a_store_that_hangs_is_given_up_and_the_next_command_sends_the_rest(
    project, store, monkeypatch
):
    answer = threading.Event()
    with monkeypatch.context() as patch:
        patch.setattr(outbox, "_SECONDS_OF_SILENCE", 0.1)
        patch.setattr(Run, "log_base64", lambda *_: answer.wait())
        run_id = logged_file(project)
    answer.set()
    assert os.listdir("mlflow-unsent")  # noqa: PTH208
    logged_file(project)
    assert mlflow_client(".").get_run(run_id).info.status == "FINISHED"
    assert list(Path("mlruns").glob(f"*/{run_id}/artifacts/note.txt"))
    assert not Path("mlflow-unsent").exists()


def test_a_call_that_the_store_refuses_does_not_hold_up_the_rest(project, store):
    records = project / "records"
    with start_run(None, records, Manifest.load(records), None, None) as box:
        box.log_metrics({"not*a*name": 1})
        box.log_metrics({"loss": 2})
    found = mlflow_client(".").get_run(box.run.id)
    assert (found.info.status, found.data.metrics["loss"]) == ("FINISHED", 2)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("MLFLOW_TRACKING_URI", "http://me:secret@host", "to http://me:secret@host/api failed"),
        ("MLFLOW_TRACKING_URI", "http://me:secret/x1@host", "Failed to parse: me:secret"),
        ("MLFLOW_TRACKING_URI", "postgresql://me:secre%74@host/db", "bad password secret"),
        ("MLFLOW_TRACKING_TOKEN", "secret", "Invalid header value 'Bearer secret'"),
        ("MLFLOW_TRACKING_PASSWORD", "secret", "401: me, secret"),
        ("UNRELATED", "x", "PUT https://bucket/a.png?signature=secret failed"),
    ],
)
def test_no_credential_reaches_a_message(monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    cause = short_cause(Exception(message))
    assert "secret" not in cause
    assert cause.startswith(message[:3])
