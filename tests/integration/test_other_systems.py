"""What differs on Windows, simulated."""

import mimetypes
import ntpath
import os
import subprocess
from pathlib import Path

import pytest
from starlette.testclient import TestClient
from support import BIN, codes, photographs, read_json, render, succeeds, write

from glyphline.web.app import new_app


@pytest.mark.slow
@pytest.mark.parametrize(
    "line", ["predict model.onnx new --csv", "predict model.onnx new", "pick model.onnx new"]
)
def test_a_pipe_gets_every_symbol_whatever_the_code_page(model, line):
    render("100").save(write("new/皖é.png", b""))
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([BIN / "glyphline", *line.split()], env=environment, capture_output=True)
    assert "new/皖é.png".encode() in done.stdout


def test_scripts_keep_their_type_whatever_the_registry_says():
    for suffix in ".js", ".css":
        mimetypes.add_type("text/plain", suffix)
    client = TestClient(new_app(write("pages/index.html", "").parent, 100), "http://127.0.0.1")
    types = [client.get(f"/static/{n}").headers["content-type"] for n in ("dom.js", "base.css")]
    assert [kind.partition(";")[0] for kind in types] == ["text/javascript", "text/css"]


def test_the_stamp_takes_images_on_another_drive(monkeypatch):
    names = photographs("d/photos", codes(3))
    write("labels.csv", "".join(f"{Path('d/photos', n).absolute()},{names[n]}\n" for n in names))
    real = os.path.relpath

    def across_drives(path, start="."):
        return ntpath.relpath("D:/a", "C:/") if "photos" in str(path) else real(path, start)

    monkeypatch.setattr(os.path, "relpath", across_drives)
    succeeds("stamp -S convert.source=labels.csv")
    assert read_json("data/stamp/inputs.json")["count"] == 3
