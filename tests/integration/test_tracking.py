import shutil
import sys
from pathlib import Path

import pytest
from support import (
    all_runs,
    commit_all,
    free_port,
    mlflow_client,
    read_json,
    refused,
    render,
    run,
    succeeds,
)

from glyphline.versioning.repository import Revision, current_revision

EVALUATE = "evaluate {} --records {} --out report"


def test_stages_run_by_hand_share_one_run(project):
    (only,) = all_runs(mlflow_client(project))
    assert only.info.status == "FINISHED"
    assert only.data.metrics["test_cer"] == read_json(project, "report/metrics.json")["cer"]


@pytest.mark.slow
def test_the_registered_model_reads_without_glyphline_installed(project):
    render("007", seed=9999).save("007.png")
    script = f"""
import base64, mlflow, pandas, sys
mlflow.set_tracking_uri("sqlite:///{project}/mlflow.db")
model = mlflow.pyfunc.load_model("models:/glyphline/1")
image = base64.b64encode(open("007.png", "rb").read()).decode()
print(model.predict(pandas.DataFrame({{"image": [image]}}, index=[41]))["text"][41])
print(len(model.predict(model.input_example)), "tensorflow" in sys.modules)
print("mlruns" in sys.modules["glyphline"].__file__)
"""
    assert run(sys.executable, "-c", script).stdout.split() == ["007", "1", "False", "True"]


@pytest.mark.slow
def test_a_store_that_never_saw_the_training_gets_one_linked_run(project):
    succeeds(EVALUATE, project / "model.onnx", project / "records")
    result = succeeds("register {} --report report -S register.name=meters", project / "model.onnx")
    assert result.stdout == "Registered models:/meters/1\n"
    (only,) = all_runs(mlflow_client("."))
    trained_in = read_json(project, "keras/model.json")["info"]["run_id"]
    assert only.data.tags["trained_in_run"] == trained_in
    assert mlflow_client(".").get_model_version("meters", 1).run_id == only.info.run_id


@pytest.mark.slow
def test_scores_on_other_records_do_not_overwrite_the_runs_own(project):
    shutil.copy(project / "mlflow.db", ".")
    options = "-S convert.height=16 -S convert.test_fraction=0.3"
    succeeds(f"convert {{}} --out records {options}", project / "images")
    succeeds(EVALUATE, project / "model.onnx", "records")
    counts = {found.data.metrics["test_count"] for found in all_runs(mlflow_client("."))}
    assert counts == {read_json(f, "report/metrics.json")["count"] for f in (project, ".")}
    assert len(counts) == 2


@pytest.mark.slow
def test_a_second_export_does_not_overwrite_the_scores_of_the_first(project):
    shutil.copy(project / "mlflow.db", ".")
    succeeds("export {} --records {} --pattern .", project / "keras", project / "records")
    succeeds(EVALUATE, "models/model.onnx", project / "records")
    scores = {found.data.metrics["test_accuracy"] for found in all_runs(mlflow_client("."))}
    assert scores == {read_json(f, "report/metrics.json")["accuracy"] for f in (project, ".")}
    assert len(scores) == 2


@pytest.mark.slow
def test_the_report_of_another_model_is_refused(project):
    succeeds(
        "export {} --records {} --out other.onnx --pattern .",
        project / "keras",
        project / "records",
    )
    assert "report of another model" in refused(
        "register other.onnx --report {}", project / "report"
    )


def test_an_unreachable_server_is_a_short_error(project, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{free_port()}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    message = refused("train {}", project / "records")
    assert "MLFLOW_TRACKING_URI" in message
    assert "secret" not in message
    assert not Path("mlflow.db").exists()


def test_a_damaged_store_is_a_short_error(project):
    Path("mlflow.db").write_text("not a database " * 99)
    message = refused(EVALUATE, project / "model.onnx", project / "records")
    assert "mlflow.db" in message
    assert "not a database" in message


@pytest.mark.slow
def test_the_store_lies_in_the_working_folder_whatever_its_name(project):
    folder = Path("50%25 off? #1")
    folder.mkdir()
    shutil.copy(project / "mlflow.db", folder)
    done = run(
        "glyphline", "register", project / "model.onnx", "--report", project / "report", cwd=folder
    )
    assert done.stdout == "Found models:/glyphline/1\n"
    assert "version 1 already" in done.stderr
    assert list(Path().iterdir()) == [folder]


def test_the_revision_notices_changed_code_but_not_the_pipelines_own_files():
    assert current_revision() is None
    for name in ("code.py", "dvc.lock"):
        Path(name).touch()
    commit = commit_all(".")
    Path("dvc.lock").write_text("changed")
    assert current_revision() == Revision(commit, dirty=False)
    Path("code.py").write_text("changed")
    assert current_revision() == Revision(commit, dirty=True)
