"""What a real MLflow server does with logins, refused files, long values and rivals."""

import os
import subprocess

import pytest
from support import ask, mlflow_server, read_json, refused, serving, succeeds, warmed, write

from glyphline.tracking import mlflow, registry
from glyphline.tracking.outbox import Outbox
from glyphline.tracking.run import Run

pytestmark = pytest.mark.slow

PASSWORD = "a-password-for-tests"
# MLflow's defaults, but that it hashes a password once, and not for each of hundreds of files.
LOGINS = """
[mlflow]
default_permission = READ
database_uri = sqlite:///basic_auth.db
admin_username = admin
auth_cache_ttl_seconds = 600
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared") / "server"
    with mlflow_server(folder) as url:
        yield url, folder


@pytest.fixture
def client(shared, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", shared[0])
    return mlflow.MlflowClient(shared[0])


def test_a_server_with_logins_gives_a_model_from_elsewhere_a_run_of_its_own(project, monkeypatch):
    monkeypatch.setenv("MLFLOW_FLASK_SERVER_SECRET_KEY", PASSWORD)
    monkeypatch.setenv("MLFLOW_AUTH_ADMIN_PASSWORD", PASSWORD)
    monkeypatch.setenv("MLFLOW_AUTH_CONFIG_PATH", str(write("logins.ini", LOGINS).resolve()))
    with serving(
        "mlflow server --app-name basic-auth --backend-store-uri sqlite:///s.db", "."
    ) as url:
        from mlflow.server.auth.client import AuthServiceClient

        monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", PASSWORD)
        monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "admin")
        AuthServiceClient(url).create_user("member", PASSWORD)
        monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "member")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        trained_in = read_json(project, "keras/model.json")["info"]["run_id"]
        with pytest.raises(mlflow.MlflowException) as refusal:
            (client := mlflow.MlflowClient(url)).get_run(trained_in)
        assert refusal.value.error_code == "PERMISSION_DENIED"
        succeeds(f"evaluate {project}/model.onnx --records {project}/records")
        assert (
            "@champion is version 1"
            in succeeds(f"register {project}/model.onnx --out r.json").stderr
        )
        assert (
            client.get_run(read_json("r.json")["run_id"]).data.tags["trained_in_run"] == trained_in
        )


def test_a_refused_file_holds_up_no_metric_and_is_sent_later(client, shared, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    experiment = client.create_experiment("refusing")
    obstacle = write(shared[1] / "mlartifacts" / experiment, "a file, where a folder must go")
    outbox = Outbox(
        run := Run(client, client.create_run(experiment).info.run_id, "refusing"), False
    )
    for step in range(3):
        outbox.log_file("picture.txt", b"%d" % step)
        outbox.log_metrics({"loss": 1.0}, step)
    outbox.close("FINISHED")
    assert len(client.get_metric_history(run.id, "loss")) == 3
    assert client.get_run(run.id).info.status == "FINISHED"
    assert "MLflow failed" in refused("send")
    obstacle.unlink()
    succeeds("send")
    assert ask(f"{shared[0]}/get-artifact?run_uuid={run.id}&path=picture.txt")[1] == b"2"


def test_a_long_alphabet_says_that_it_is_cut_and_costs_no_other_parameter(client, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRUNCATE_LONG_VALUES", "false")
    outbox = Outbox(run := Run(client, client.create_run("0").info.run_id, "Default"), False)
    outbox.log_params(
        {"data": {"alphabet": "".join(map(chr, range(0x4E00, 0x4E00 + 7000))), "a": 1}}
    )
    outbox.close("FINISHED")
    params = client.get_run(run.id).data.params
    assert params["data.alphabet"].endswith("… (7,000 characters in all)")
    assert params["data.a"] == "1"


def test_register_leaves_the_run_and_the_users_uv_project_alone(client, project):
    write("uv.lock", "version = 1")
    write("pyproject.toml", "[project]\nname = 'mine'")
    succeeds(f"evaluate {project}/model.onnx --records {project}/records")
    (before,) = client.search_runs([client.get_experiment_by_name("glyphline").experiment_id])
    client.set_terminated(before.info.run_id, "KILLED", 12345)
    succeeds(f"register {project}/model.onnx -S register.name=alone")
    after = client.get_run(before.info.run_id).info
    assert (after.status, after.end_time) == ("KILLED", 12345)
    logged = client.get_logged_model(client.get_model_version("alone", "1").source.split("/")[-1])
    files = {file.path for file in client.list_logged_model_artifacts(logged.model_id)}
    assert "requirements.txt" in files
    assert not files & {"uv.lock", "pyproject.toml"}
    assert "test_accuracy" in {metric.key for metric in logged.metrics}
    assert "MLFLOW_UV_AUTO_DETECT" not in os.environ


def test_two_registers_at_once_make_one_version(client, project):
    succeeds(f"evaluate {project}/model.onnx --records {project}/records")
    line = ["glyphline", "register", project / "model.onnx", "-S", "register.name=raced"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with registry.registry_lock(client, "raced"):  # so that both start at the same moment
        rivals = [subprocess.Popen(line, env=warmed(), **pipes) for _ in range(2)]
        assert all("Waiting for another" in rival.stderr.readline() for rival in rivals)
    said = sorted((*rival.communicate(), rival.returncode) for rival in rivals)
    assert all("@champion is version 1" in err and not status for _, err, status in said), said
    assert [out for out, *_ in said] == ["Found models:/raced/1\n", "Registered models:/raced/1\n"]
    assert len(client.search_model_versions("name = 'raced'")) == 1
    assert not client.search_registered_models("name LIKE '%.registering'")


def test_a_killed_register_holds_up_the_next_only_for_a_while(client, monkeypatch):
    monkeypatch.setattr(registry, "_SECONDS_OF_SILENCE", 0.1)
    left = client.create_registered_model("stale.registering")
    with registry.registry_lock(client, "stale"):
        taken = client.get_registered_model("stale.registering")
    assert taken.creation_timestamp > left.creation_timestamp


def test_a_lock_that_is_freed_while_mlflow_refuses_it_is_taken(empty_store, monkeypatch):
    client = mlflow.MlflowClient("sqlite:///mlflow.db")
    client.create_registered_model("freed.registering")
    store = client._get_registry_client().store
    look_up = store.get_registered_model

    def freed_first(name):
        monkeypatch.setattr(store, "get_registered_model", look_up)
        client.delete_registered_model(name)
        return look_up(name)

    monkeypatch.setattr(store, "get_registered_model", freed_first)
    with registry.registry_lock(client, "freed"):
        assert "is running" in client.get_registered_model("freed.registering").description
