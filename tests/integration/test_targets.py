import json
import zipfile
from functools import partial
from pathlib import Path

import in_browser
import numpy as np
import pytest
from PIL import ImageFilter, ImageOps
from support import codes, load_pixels, photographs, refused, render, succeeds, write

from glyphline import GlyphlineError, Reader
from glyphline.core.quiet_tensorflow import tf
from glyphline.model.network import build_base_network, build_network
from glyphline.pipeline.export import export, int8
from glyphline.pipeline.export.for_browser import check_for_browser, write_for_browser
from glyphline.pipeline.export.litert import LiteRtModel, is_exported_litert, write_litert
from glyphline.reading.onnx_model import OnnxModel, UsualFormat

pytestmark = pytest.mark.slow


def line(project, options):
    return f"export {project}/keras --records {project}/records {options}"


def test_int8_is_a_smaller_model_that_reads_the_same(project, evaluated):
    assert "as the ONNX file does" in succeeds(line(project, "--target int8")).stdout
    small = Path("models/model-int8.onnx")
    assert small.stat().st_size < 0.6 * (project / "model.onnx").stat().st_size
    assert [r.text for r in Reader(small).read_many(evaluated)] == [
        r.text for r in evaluated.values()
    ]


def test_an_export_that_disagrees_is_not_written(project, monkeypatch):
    monkeypatch.setattr(int8, "_rounded", lambda weights, _: (-weights).astype(np.int8))
    assert "under 99%" in refused(line(project, "--target int8 -S export.check_images=16"))
    assert not list(Path("models").iterdir())


@pytest.mark.filterwarnings("ignore:.*Interpreter", "ignore::UserWarning")
def test_litert_reads_any_width_and_describes_itself(project):
    succeeds(line(project, "--target litert --out m.tflite -S export.check_images=32"))
    alphabet = json.loads(zipfile.ZipFile("m.tflite").read("glyphline.json"))["alphabet"]
    read = tf.lite.Interpreter("m.tflite").get_signature_runner()
    for text in "7", "1007":
        scores = read(image=load_pixels(render(text, 9999), 16, 1)[None])["log_probs"][0]
        path = scores.argmax(1)
        assert "".join(alphabet[c - 1] for c in path[np.diff(path, prepend=0) != 0] if c) == text
    assert is_exported_litert(Path("m.tflite"))
    write("m.tflite", b"TFL3 of another program")
    assert "did not write it" in refused(line(project, "--target litert --out m.tflite"))
    assert "ends in .tflite" in refused(line(project, "--target litert --out models/model.onnx"))


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (partial(build_base_network, cell=(3, 3)), (24, 3)),
        (partial(build_base_network, cell=(2, 6)), (16, 1)),
        (partial(build_base_network, cell=(8, 4)), (32, 1)),
        (partial(build_network, frame_width=2, size="large"), (48, 3)),
    ],
)
def test_litert_takes_each_kind_of_network(model, build, shape):
    network = build(*shape, 5)
    write_litert(network, OnnxModel(model).info, path := Path("m.tflite"))
    litert = LiteRtModel(model, path)
    for width in 9, 94:
        size = shape[0], width, shape[1]
        pixels = np.random.default_rng(0).integers(0, 256, size, np.uint8)
        expected = tf.nn.log_softmax(network(pixels[None]))[0].numpy()
        assert litert.log_probs(pixels) == pytest.approx(expected, abs=1e-4)


@pytest.fixture
def needs_node_modules():
    if not in_browser.NODE_MODULES.exists():
        pytest.skip("npm has not installed onnxruntime-web")


def test_the_example_page_reads_a_file(project, page, images, needs_node_modules):
    succeeds(line(project, "--target browser -S export.check_images=1"))
    with in_browser.opened(page, Path("models/browser")):
        page.set_input_files("#files", ["new/007.png", write("bad.png", "text")])
        assert "cannot be read as an image" in page.text_content("#readings .error")
        assert page.text_content("#readings .text") == "007"


@pytest.mark.parametrize("lost", ["model.onnx", "model.json", "ctc.js"])
def test_the_example_page_says_so_if_its_model_cannot_be_loaded(
    model, page, needs_node_modules, lost
):
    (folder := Path("browser")).mkdir()
    write_for_browser(OnnxModel(model), folder)
    with in_browser.opened(page, folder):
        (folder / lost).write_text("damaged (") if lost == "model.onnx" else (
            folder / lost
        ).unlink()
        page.route("**/*", lambda route: route.continue_())  # which turns the cache off
        page.reload()
        assert "could not be loaded" in page.text_content("#status.error")


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"pattern": "[01]{2}.+"},
        {"usual_format": UsualFormat(pattern=".{3}", odds=500), "both_ways_up": True},
    ],
)
def test_the_browser_reads_as_python_does(model, page, needs_node_modules, changes):
    import onnx

    info = OnnxModel(model).info.model_copy(update=changes | {"trims_padding": True})
    export.save_onnx(onnx.load(model), info, model)
    Path("browser").mkdir()
    write_for_browser(OnnxModel(model), Path("browser"))
    for name, change in {
        "plain": lambda i: i.resize((round(i.width * 1.7), 53)).convert("RGB"),
        "blurred": lambda i: i.filter(ImageFilter.GaussianBlur(2.2)),
        "padded": lambda i: ImageOps.expand(i, 9, "white"),
        "turned": lambda i: i.rotate(180),
    }.items():
        photographs(f"new/{name}", ["", *codes(25, "0134578", 4)], change)
    files = [path.read_bytes() for path in sorted(Path("new").rglob("*.png"))]
    with in_browser.opened(page, Path("browser")):
        theirs, _ = in_browser.read_all(page, files)
    pairs = list(zip(theirs, Reader(model).read_many(files), strict=True))
    assert sum(0 < ours.confidence < 0.6 for _, ours in pairs) > 10
    assert {None, "unfamiliar"} <= {ours.reason for _, ours in pairs} or changes
    assert np.mean([read["reason"] == ours.reason for read, ours in pairs]) > 0.95
    assert np.mean([read["text"] == ours.text for read, ours in pairs]) >= 0.99
    assert (
        np.mean([abs(read["confidence"] - ours.confidence) < 0.02 for read, ours in pairs]) > 0.95
    )


def test_what_the_module_cannot_read_is_refused(model):
    info = OnnxModel(model).info
    with pytest.raises(GlyphlineError, match="multi_view"):
        check_for_browser(info.model_copy(update={"multi_view": True}))
