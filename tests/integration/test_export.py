import json
import shutil
from pathlib import Path

import onnx
import pytest
from support import image_folder, read_json, refused, succeeds

from glyphline.model import exporting


def test_the_file_carries_what_reading_and_tracing_need(project):
    model = onnx.load(project / "model.onnx", load_external_data=False)
    onnx.checker.check_model(model, full_check=True)
    info = json.loads({prop.key: prop.value for prop in model.metadata_props}["glyphline"])
    manifest = read_json(project, "records/dataset.json")
    assert info["format_version"] == 3
    assert (info["alphabet"], info["height"], info["channels"]) == ("0123457", 16, 1)
    assert info["data_hash"] == manifest["data_hash"]
    assert info["run_id"] == read_json(project, "keras/model.json")["info"]["run_id"]


@pytest.mark.slow
@pytest.mark.parametrize("factor", [-1.0, 0.5], ids=["other text", "other probabilities"])
def test_an_export_that_differs_fails_and_the_earlier_file_stays(project, monkeypatch, factor):
    real_to_onnx = exporting._converted

    def faulty_to_onnx(*arguments):
        model = real_to_onnx(*arguments)
        last = [node for node in model.graph.node if node.op_type == "Conv"][-1]
        for tensor in model.graph.initializer:
            if tensor.name in last.input:
                values = onnx.numpy_helper.to_array(tensor) * factor
                tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
        return model

    monkeypatch.setattr(exporting, "_converted", faulty_to_onnx)
    shutil.copy(project / "model.onnx", ".")
    line = "export {} --records {} --out model.onnx"
    assert "differs from the Keras model" in refused(line, project / "keras", project / "records")
    assert Path("model.onnx").read_bytes() == (project / "model.onnx").read_bytes()


def test_a_damaged_model_is_named(project):
    shutil.copytree(project / "keras", "keras")
    Path("keras/model.keras").write_bytes(b"PK")
    assert "keras/model.keras is" in refused("export keras --records {}", project / "records")


def test_records_of_another_height_are_refused_with_the_cure(project):
    succeeds("convert {} --out records", image_folder("images", ["train/1.png", "val/2.png"]))
    assert "convert.height=16" in refused("export {} --records records", project / "keras")
