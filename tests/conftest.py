import contextlib
import os
import random
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

# Before anything imports DVC, MLflow or ONNX Runtime; subprocesses inherit it.
os.environ.update(DVC_NO_ANALYTICS="1", MLFLOW_DISABLE_TELEMETRY="true", ORT_DISABLE_TELEMETRY="1")
for name in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "TF_CPP_MIN_LOG_LEVEL"):
    os.environ.pop(name, None)

pytest.register_assert_rewrite("support")

from support import TRICKY_LABELS, render, succeeds  # noqa: E402


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def public_data():
    if not os.environ.get("GLYPHLINE_TEST_DATA"):
        pytest.skip("GLYPHLINE_TEST_DATA does not name a folder of public data sets")
    return Path(__file__).parent.parent / os.environ["GLYPHLINE_TEST_DATA"]


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """A folder in which every stage has run by hand, on printed digits. Tests only read it."""
    folder = tmp_path_factory.mktemp("project")
    (folder / "images").mkdir()
    rng = random.Random(0)
    labels = ["".join(rng.choices("00011123457", k=rng.randint(1, 4))) for _ in range(500)]
    for number, text in enumerate([*labels, *TRICKY_LABELS]):
        render(text, seed=number).save(folder / "images" / f"{text}_{number}.png")
    with contextlib.chdir(folder):
        succeeds("convert images --out records -S convert.height=16")
        succeeds("train records --out keras -S train.steps=200 -S train.validations=4")
        succeeds("export keras --records records --out model.onnx")
        succeeds("evaluate model.onnx --records records --out report")
        succeeds("register model.onnx --report report")
    return folder


@pytest.fixture
def page():
    """A page of headless Chromium that can reach only files and loopback."""
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=offline)
        yield browser.new_page(viewport={"width": 1600, "height": 1000})
        browser.close()


@pytest.fixture
def model(project):
    """The model file alone, away from everything that made it."""
    return Path(shutil.copy(project / "model.onnx", "model.onnx"))


@pytest.fixture
def images():
    """Unseen images in `new/`, each named by its text."""
    Path("new").mkdir()
    for text in TRICKY_LABELS:
        render(text, seed=9999).save(f"new/{text}.png")
