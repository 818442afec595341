"""Experiments, remotes, moves and servers, with real DVC and MLflow, from one finished pass."""

import base64
import contextlib
import csv
import io
import itertools
import json
import shutil
import socket
import socketserver
import threading
import urllib.request
from pathlib import Path

import pytest
from support import (
    SCRATCH,
    all_runs,
    commit_all,
    copy_of_the_code,
    mlflow_client,
    mlflow_server,
    read_json,
    refused,
    repro,
    run,
    serving,
    snapshot,
    succeeds,
)

from glyphline import Reader
from glyphline.pipeline.train.trainer import Trainer
from glyphline.tracking import mlflow, outbox

pytestmark = pytest.mark.slow

PASSWORD, TOKEN = "pa55-of-the-team", "t0ken-of-the-remote"
SIGNATURE = """
import os
with open({log!r}, "a") as log:
    log.write(os.environ["DVC_EXP_NAME"] + " ran {name}'s code\\n")
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team") / "server"
    with mlflow_server(folder) as url:
        yield url, folder


@pytest.fixture
def repo(first_pass):
    return Path(shutil.copytree(first_pass.repo, "repo")).resolve()


def dvc(line, cwd):
    done = run("dvc", *line.split(), cwd=cwd)
    return done.stdout + done.stderr


def test_a_clone_pulls_a_working_model_and_goes_on_with_a_server(repo, server, monkeypatch):
    dvc(f"remote add --default shared {Path('remote').resolve()}", repo)
    commit_all(repo)
    dvc("push", repo)
    run("git", "clone", "-q", repo, clone := Path("clone"))
    run("git", "remote", "set-url", "origin", f"https://me:{TOKEN}@example.invalid/r", cwd=clone)
    dvc("pull", clone)
    assert repro(clone)[0] == ["stamp"]
    image = clone / "report/example.png"
    assert Reader(clone / "models/model.onnx").read(image) == Reader(
        repo / "models/model.onnx"
    ).read(image)

    # Later stages, with a store that has never seen the run.
    url, kept = server
    monkeypatch.setenv("MLFLOW_TRACKING_URI", url.replace("//", f"//me:{PASSWORD}@"))
    said = dvc("exp run --name fewer -S evaluate.samples=3 -S register.name=team", clone)
    assert "no version is the champion" in said
    assert "@champion is version 1" in dvc("repro --force --single-item register", clone)
    assert "Running stage 'train'" not in said
    client = mlflow.MlflowClient(url)
    linked = client.get_run(read_json(clone, "models/registered.json")["run_id"])
    trained_in = read_json(repo, "models/keras/model.json")["info"]["run_id"]
    assert linked.data.tags["trained_in_run"] == trained_in
    assert linked.data.tags["dvc_experiment"] == "fewer"

    said += dvc("exp run --name short -S train.steps=2 -S train.experiment=meters train", clone)
    with contextlib.chdir(clone):  # by hand, which saves starting three more processes
        for line in "export models/keras", "evaluate models/model.onnx":
            said += succeeds(line).output
        said += succeeds("register models/model.onnx --out new.json -S register.name=team").output
    registered = read_json(clone, "new.json")
    found = client.get_run(registered["run_id"])
    assert client.get_experiment(found.info.experiment_id).name == "meters"
    assert (found.data.tags["dvc_experiment"], found.data.params["train.steps"]) == ("short", "2")
    assert found.info.artifact_uri.startswith("mlflow-artifacts:")
    assert registered["promotion"]["comparison"]["champion_version"] == 1
    assert Reader("models:/team/2").read(image) == Reader(clone / "models/model.onnx").read(image)
    assert not list(clone.glob("ml*"))

    written = [*snapshot(kept).values(), *snapshot(clone / "models").values(), said.encode()]
    written += [*snapshot(clone / "report").values(), (clone / "dvc.lock").read_bytes()]
    for secret in PASSWORD.encode(), TOKEN.encode(), base64.b64encode(f"me:{PASSWORD}".encode()):
        assert not any(secret in content for content in written)


def test_queued_experiments_use_their_own_code_and_one_store_that_survives_a_move(
    repo, monkeypatch
):
    module, log = copy_of_the_code(repo / "code") / "__init__.py", Path("log").resolve()
    commit_all(repo)
    original = module.read_text()
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", "code")  # in whichever copy of the project a stage runs
        for name, rate in ("slow", "0.001"), ("fast", "0.002"):
            module.write_text(original + SIGNATURE.format(log=str(log), name=name))
            settings = f"-S train.steps=1 -S train.learning_rate={rate}"
            dvc(f"exp run --queue --name {name} {settings} --single-item train", repo)
        module.write_text(original)
        dvc("exp run --run-all --jobs 2", repo)
    assert set(log.read_text().splitlines()) == {"slow ran slow's code", "fast ran fast's code"}
    runs = {one.data.tags.get("dvc_experiment"): one for one in all_runs(mlflow_client(repo))}
    rates = {name: one.data.params["train.learning_rate"] for name, one in runs.items()}
    assert rates == {None: "0.003", "slow": "0.001", "fast": "0.002"}
    assert len({one.info.run_name for one in runs.values()}) == 3

    table = csv.DictReader(io.StringIO(run("dvc", "exp", "show", "--csv", cwd=repo).stdout))
    shown = {row["Experiment"]: row["val_loss"] for row in table}
    for name in "slow", "fast":
        assert float(shown[name]) == pytest.approx(runs[name].data.metrics["val_loss"])

    moved = repo.rename("moved & renamed").resolve()
    with contextlib.chdir(moved), serving("glyphline ui", ".", options="") as url:
        for found in runs.values():
            address = f"{url}/get-artifact?run_uuid={found.info.run_id}&path=dataset.json"
            with urllib.request.urlopen(address) as answer:
                assert json.load(answer) == read_json("data/records/dataset.json")
        assert Reader("models:/glyphline@champion").read("report/example.png")
        succeeds(f"train data/records --out again -S train.steps=3 {SCRATCH}")
    assert "version 1 already" in dvc("repro --force --single-item register", moved)
    newest = all_runs(mlflow_client(moved))[0]
    assert newest.data.params["train.steps"] == "3"
    assert Path(newest.info.artifact_uri, "dataset.json").is_file()
    assert not repo.exists()


class Link(socketserver.ThreadingTCPServer):
    """Passes connections on to the server, until it is cut."""

    daemon_threads, cut = True, False

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), None)
        self.url, self._port = f"http://127.0.0.1:{self.server_address[1]}", int(url.split(":")[2])
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, near, _):
        with socket.create_connection(("127.0.0.1", self._port)) as far:
            threading.Thread(target=self._copy, args=(far, near), daemon=True).start()
            self._copy(near, far)

    def _copy(self, source, target):
        with contextlib.suppress(OSError):
            while (chunk := source.recv(65536)) and not self.cut:
                target.sendall(chunk)


def test_training_outlasts_the_server_and_sends_the_rest_later(project, server, monkeypatch):
    link, step, client = Link(server[0]), Trainer.step, mlflow.MlflowClient(server[0])
    monkeypatch.setenv("MLFLOW_TRACKING_URI", link.url.replace("//", f"//me:{PASSWORD}@"))
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setattr(outbox, "_SECONDS_BETWEEN_TRIES", 0.1)

    calls = itertools.count()

    def with_outages(trainer, *arguments):
        link.cut = next(calls) // 10 in (1, 3)
        return step(trainer, *arguments)

    monkeypatch.setattr(Trainer, "step", with_outages)
    said = succeeds(
        f"train {{}} -S train.steps=40 -S train.validations=20 {SCRATCH}", project / "records"
    ).stderr
    assert "run `glyphline send`" in said
    run_id = read_json("models/keras/model.json")["info"]["run_id"]
    assert client.get_run(run_id).info.status == "RUNNING"
    said += refused("send")
    assert PASSWORD not in said + Path(f"mlflow-unsent/{run_id}.json").read_text()
    with monkeypatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI")
        assert "Set MLFLOW_TRACKING_URI" in refused("send")

    link.cut = False
    monkeypatch.delenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES")  # pooled connections have been cut
    assert run_id in succeeds("send").stdout
    assert client.get_run(run_id).info.status == "FINISHED"
    points = client.get_metric_history(run_id, "val_loss")
    assert sorted(point.step for point in points) == list(range(2, 41, 2))
    assert len(client.list_artifacts(run_id, "training")) == 2
    assert "Nothing is waiting" in succeeds("send").stdout
    assert list(Path().iterdir()) == [Path("models")]
    link.shutdown()
    link.server_close()
