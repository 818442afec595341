import contextlib
import os
import pty
import re
import subprocess
import sys
import tomllib

import pytest
from imports import ROOT
from support import SCRATCH, activated, render, run

HEAVY = ("tensorflow", "keras", "mlflow", "dvc", "pandas", "matplotlib", "joblib", "onnx", "ruamel")


def imported_by(*arguments):
    done = run(sys.executable, "-X", "importtime", "-m", "glyphline", *arguments)
    names = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "typer" in names
    return names, done.stdout


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"]])
def test_help_imports_nothing_heavy(arguments):
    names, output = imported_by(*arguments)
    assert not names & {*HEAVY, "onnxruntime"}
    assert "train" in output


def test_predict_imports_only_the_base_install(project):
    render("100").save("a.png")
    names, output = imported_by("predict", project / "model.onnx", "a.png")
    assert not names & set(HEAVY)
    assert output.split()[1] == "100"


@pytest.mark.parametrize(
    "line", ["init", "prepare", "convert x", "train x", "export x", "evaluate x", "register x"]
)
def test_a_stage_without_the_extra_says_what_to_install(line):
    script = f"import sys; sys.modules.update(dict.fromkeys({HEAVY})); import glyphline.__main__"
    command = [sys.executable, "-c", script, *line.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert len(done.stderr.splitlines()) == 1
    assert "pip install '.[train]'" in done.stderr


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_none_of_tensorflows_noise(project):
    ours, theirs = pty.openpty()
    command = ["glyphline", "train", project / "records", "-S", "train.steps=12", *SCRATCH.split()]
    env = {**activated(), "TERM": "xterm", "COLUMNS": "100", "NO_COLOR": "1"}
    env.pop("TF_CPP_MIN_LOG_LEVEL", None)
    shown = b""
    with subprocess.Popen(command, env=env, stderr=theirs, stdout=subprocess.DEVNULL):
        os.close(theirs)
        with contextlib.suppress(OSError):  # how Linux says that the command closed its end
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    text = shown.decode()
    assert re.sub(r"\x1b\[[\d;?]*\w", "", text).lstrip().startswith("checking ")
    assert all(part in text for part in ("Training ", "━", "12/12", "loss ", "val accuracy "))
    assert not any(noise in text for noise in ("absl", "cuda", "oneDNN", "WARNING", "INFO"))


def test_the_version_is_that_of_the_project():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    names, output = imported_by("--version")
    assert output == f"glyphline {version}\n"
    assert not names & set(HEAVY)
