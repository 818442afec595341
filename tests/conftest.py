import contextlib
import gc
import json
import os
import random
import shutil
import signal
import sqlite3
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import warm
from imports import ROOT
from playwright.sync_api import sync_playwright

# Before anything imports DVC, MLflow or ONNX Runtime; subprocesses inherit it.
os.environ.update(DVC_NO_ANALYTICS="1", MLFLOW_DISABLE_TELEMETRY="true", ORT_DISABLE_TELEMETRY="1")
for name in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "TF_CPP_MIN_LOG_LEVEL", "TF_CONFIG"):
    os.environ.pop(name, None)
# The workers keep every core busy, so more threads would only spin.
os.environ.update(TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1", OMP_NUM_THREADS="1")
os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX512_CORE"  # so that no processor makes bfloat16 the default
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # hundreds of processes would compile glyphline
_settings = tempfile.TemporaryDirectory()  # where `label` keeps its secret
os.environ["XDG_CONFIG_HOME"] = _settings.name
gc.set_threshold(50_000)  # as in the commands
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
if "PYTEST_XDIST_WORKER" not in os.environ:  # the workers share these servers
    warm.start()

pytest.register_assert_rewrite("support")

from streets import write_streets  # noqa: E402
from support import (  # noqa: E402
    SCRATCH,
    TRICKY_LABELS,
    activated,
    built_once,
    commit_all,
    forget_artifact_folders,
    mlflow_client,
    render,
    repro,
    set_params,
    succeeds,
)

CHECKOUT = (
    *("notebooks", "dvc.yaml", "params.yaml"),
    *(".gitignore", ".dvcignore", ".dvc/config", ".dvc/.gitignore"),
)


def pytest_xdist_auto_num_workers():
    """One more than the cores, as many tests wait for a server, a browser or a shared fixture."""
    return (os.cpu_count() or 1) + 1


def pytest_collection_finish():
    gc.freeze()  # TensorFlow's million objects, which each full collection would search


def pytest_collection_modifyitems(items):
    """Files with slow tests go first, so that no core is left alone with one at the end."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow)


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    forget_artifact_folders()


@pytest.fixture(scope="session")
def _new_tables():
    with contextlib.closing(sqlite3.connect(":memory:", check_same_thread=False)) as tables:
        yield tables


@pytest.fixture(autouse=True)
def _tables_are_migrated_once(_new_tables, monkeypatch):
    """MLflow takes seconds to create a store's tables, so later stores get a copy of the first."""

    def create_tables(engine):
        with contextlib.closing(engine.raw_connection()) as store:
            if _new_tables.execute("SELECT 1 FROM sqlite_master").fetchone():
                _new_tables.backup(store.driver_connection)
            else:
                migrate(engine)
                store.driver_connection.backup(_new_tables)

    if database := sys.modules.get("mlflow.store.db.utils"):
        migrate = database._initialize_tables
        monkeypatch.setattr(database, "_initialize_tables", create_tables)


@pytest.fixture(scope="session")
def _new_store(tmp_path_factory):
    mlflow_client(folder := tmp_path_factory.mktemp("store")).search_experiments()
    return folder / "mlflow.db"


@pytest.fixture
def empty_store(_new_store, tmp_path):
    """Saves the seconds that MLflow takes to create one, also in another process."""
    shutil.copy(_new_store, tmp_path)


@pytest.fixture
def installed_fonts(monkeypatch):
    """The machine's font files: none, until the test adds to this list."""
    from matplotlib import font_manager

    from glyphline.images import fonts

    def forget():
        for cached in fonts.font_with, fonts._fonts, fonts._fonts_with_new_ones:
            cached.cache_clear()

    files = []
    monkeypatch.setattr(font_manager.fontManager, "ttflist", [])
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: files)
    forget()
    yield files
    forget()


@pytest.fixture(scope="session")
def public_data():
    if not os.environ.get("GLYPHLINE_TEST_DATA"):
        pytest.skip("GLYPHLINE_TEST_DATA does not name a folder of public data sets")
    return Path(__file__).parent.parent / os.environ["GLYPHLINE_TEST_DATA"]


@pytest.fixture(scope="session")
def ppocr():
    """From part of a name to a PP-OCR model in the wheels that `make test` installs."""

    def find(part):
        if not (found := list(Path(sys.prefix, "test-models").rglob(f"*{part}*.onnx"))):
            pytest.skip(f"requirements-models.txt has not brought {part}")
        return found[0]

    return find


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """A folder in which every stage has run by hand, on printed digits. Tests only read it."""
    return built_once(tmp_path_factory, "project", _run_by_hand)[0]


def _run_by_hand(folder):
    (folder / "images").mkdir()
    rng = random.Random(0)
    labels = ["".join(rng.choices("00011123457", k=rng.randint(1, 4))) for _ in range(500)]
    for number, text in enumerate([*labels, *TRICKY_LABELS]):
        render(text, seed=number).save(folder / "images" / f"{text}_{number}.png")
    with contextlib.chdir(folder):
        succeeds("convert images --out records -S convert.height=16")
        succeeds("train records --out keras -S train.steps=200 -S train.validations=4 " + SCRATCH)
        succeeds("export keras --records records --out model.onnx")
        succeeds("evaluate model.onnx --records records --out report")
        succeeds("register model.onnx --report report")


@pytest.fixture(scope="session")
def first_pass(tmp_path_factory):
    """The checkout's pipeline, after a small `dvc repro` by the real programs. Only to read."""
    repo, facts = built_once(tmp_path_factory, "a repo", _run_with_dvc)
    return SimpleNamespace(repo=repo, **facts)


def _run_with_dvc(repo):
    for name in CHECKOUT:
        (repo / name).parent.mkdir(exist_ok=True)
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, repo / name)
    counts = {"train_count": 400, "val_count": 40, "test_count": 50}
    set_params(repo, compose=counts, train={"steps": 50, "validations": 2, "batch_size": 8})
    commit = commit_all(repo)
    stages, stderr = repro(repo, env=activated())
    return {"commit": commit, "stages": stages, "stderr": stderr}


@pytest.fixture(scope="session")
def streets(tmp_path_factory):
    """A project of whole photographs with boxes, after a short `dvc repro`. Only to read."""
    return built_once(tmp_path_factory, "streets", _run_on_streets)[0]


def _run_on_streets(folder):
    write_streets(folder / "photos", 50)
    with contextlib.chdir(folder):
        succeeds("init --source photos -S convert.test_fraction=0.2")
    set_params(
        folder, train={"steps": 60, "batch_size": 16, "validations": 2, "locator_steps": 150}
    )
    repro(folder)


@pytest.fixture(scope="module")  # Playwright holds the thread's event loop, which notebooks need
def _browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=offline)
        yield browser
        browser.close()


@pytest.fixture
def page(_browser):
    """A page of headless Chromium that can reach only files and loopback."""
    yield _browser.new_page(viewport={"width": 1600, "height": 1000})
    for context in _browser.contexts:
        context.close()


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


@pytest.fixture
def evaluated(project):
    """Test images' files, each with the reading that `evaluate` got from its record."""
    from glyphline import Reading

    rows = map(json.loads, (project / "report/readings.jsonl").read_text().splitlines())
    return {project / "images" / r["key"]: Reading(r["reading"], r["confidence"]) for r in rows}
