"""Every way of calling a model gives the same reading."""

import base64
import json
import shutil
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import mlflow_client, refused, render, run, serving, succeeds

from glyphline import GlyphlineError, Reader, Reading


@pytest.fixture
def evaluated(project):
    """Test images' files, each with the reading that `evaluate` got from its record."""
    rows = map(json.loads, (project / "report/readings.jsonl").read_text().splitlines())
    return {project / "images" / r["key"]: Reading(r["reading"], r["confidence"]) for r in rows}


def test_an_image_reads_the_same_beside_a_much_wider_one(model, evaluated):
    wide = render("1234570" * 9)
    readings = Reader(model).read_many(image for path in evaluated for image in (path, wide))
    assert readings[::2] == list(evaluated.values())


def test_a_new_process_reads_the_same_with_the_model_file_alone(model, evaluated):
    lines = run("glyphline", "predict", model, *evaluated, "--json").stdout.splitlines()
    readings = [Reading(row["text"], row["confidence"]) for row in map(json.loads, lines)]
    assert readings == list(evaluated.values())


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"pattern": "[1-7]{2,3}", "top": 3, "multi_view": True}])
def test_threads_can_share_a_reader(model, evaluated, options):
    paths, shared = list(evaluated) * 3, Reader(model, **options)
    with ThreadPoolExecutor(8) as pool:
        readings = list(pool.map(shared.read, paths))
    assert readings == Reader(model, **options).read_many(evaluated) * 3


def test_a_registered_model_loads_by_alias_or_version(project, evaluated, images):
    shutil.copy(project / "mlflow.db", ".")
    mlflow_client(".").set_registered_model_alias("glyphline", "champion", "1")
    assert Reader("models:/glyphline@champion").read_many(evaluated) == list(evaluated.values())
    assert "\t007\t" in succeeds("predict models:/glyphline/1 new/007.png").stdout
    assert "challenger not found" in refused("predict models:/glyphline@challenger new")


def test_a_registry_address_without_a_store_makes_none():
    with pytest.raises(GlyphlineError, match=r"no mlflow\.db here"):
        Reader("models:/glyphline@champion")
    assert not list(Path().iterdir())


def test_the_decoders_and_the_reader_import_no_tensorflow(model, images):
    script = """
import glyphline, sys
print(glyphline.Reader("model.onnx", pattern="0+7", top=2).read("new/007.png").text)
logits = [[[0, 9]], [[9, 0]], [[0, 9]]]
print(glyphline.ctc_greedy_decode(logits)[0].labels, glyphline.ctc_beam_search(logits)[0][0].labels)
print({"tensorflow", "keras", "mlflow"} & set(sys.modules))
"""
    assert run(sys.executable, "-c", script).stdout == "007\n(1, 1) (1, 1)\nset()\n"


def post(url, images):
    body = json.dumps({"dataframe_records": [{"image": image} for image in images]}).encode()
    request = urllib.request.Request(
        f"{url}/invocations", body, {"Content-Type": "application/json"}
    )
    try:
        with urllib.request.urlopen(request, timeout=60) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


@pytest.mark.slow
def test_the_real_model_server_reads_good_images_and_names_bad_ones(
    project, evaluated, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{project}/mlflow.db")
    files = [base64.b64encode(path.read_bytes()).decode() for path in evaluated]
    expected = [{"text": one.text, "confidence": one.confidence} for one in evaluated.values()]
    with serving("mlflow models serve -m models:/glyphline/1 --env-manager local", ".") as url:
        for bad, cause in (
            ("not base64!", "in base64"),
            (files[0][:90], "damaged"),
            ("", "not a PNG"),
        ):
            status, answer = post(url, [files[0], bad])
            assert status == 400
            assert "row 1" in answer["message"]
            assert cause in answer["message"]
            assert "Traceback" not in json.dumps(answer)
        assert post(url, files) == (200, {"predictions": expected})
        assert post(url, [f"data:image/png;base64,{files[0]}"])[1]["predictions"] == expected[:1]
