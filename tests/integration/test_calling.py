"""Every way of calling a model gives the same reading."""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import mlflow_client, refused, render, run, succeeds

from glyphline import GlyphlineError, Reader, Reading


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
    paths, shared = list(evaluated)[:20], Reader(model, **options)
    with ThreadPoolExecutor(8) as pool:
        readings = list(pool.map(shared.read, paths * 3))
    assert readings == Reader(model, **options).read_many(paths) * 3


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
