import base64
import json
import urllib.error
import urllib.request

import pytest
from support import serving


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
