"""Finding a PP-OCR recogniser, masking it, and running it in TensorFlow."""

import hashlib
import http.server
import json
import os
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from ruamel.yaml import YAML
from support import free_port, load_pixels, render, run, write

from glyphline.core.errors import GlyphlineError
from glyphline.core.quiet_tensorflow import tf
from glyphline.core.starts import start_kind, start_name
from glyphline.ctc.alphabet import Alphabet
from glyphline.model import imported
from glyphline.model.imported import imported_network
from glyphline.model.recogniser import Recogniser
from glyphline.model.recogniser_files import find_recogniser, read_dictionary
from glyphline.pipeline.train.ppocr import scales
from glyphline.reading.onnx_model import runner_of

V6, V4 = "v6_rec", "v4_rec"


def loaded(path):
    return Recogniser(find_recogniser(Path(path)))


def masked_graph(recogniser, symbols, channels=3, frame_width=8):
    alphabet = Alphabet(symbols)
    extended = recogniser.extended(alphabet, np.zeros(alphabet.class_count, np.float32))
    return extended.masked(alphabet, channels, frame_width)


def masked(recogniser, text, symbols, channels=3, frame_width=8):
    graph = masked_graph(recogniser, symbols, channels, frame_width)
    scores = runner_of(graph.SerializeToString())(pixels := load_pixels(render(text), 48, channels))
    assert len(scores) == -(-pixels.shape[1] // frame_width)
    assert np.exp(scores).sum(1) == pytest.approx(1, abs=1e-3)
    return Alphabet(symbols).decode(scores)


@pytest.fixture
def bare(ppocr):
    """As PaddleOCR publishes it, with no dictionary inside. Returns that."""
    model = onnx.load(ppocr(V6))
    symbols = model.metadata_props.pop().value.split("\n")
    onnx.save(model, write("rec/inference.onnx", b""))
    return symbols


@pytest.mark.parametrize("generation", [V6, V4])
def test_masking_folds_case_drops_marks_and_leaves_room_for_new_symbols(ppocr, generation):
    recogniser = loaded(ppocr(generation))
    assert recogniser.read(load_pixels(render("AB-47"), 48, 3)) == "AB-47"
    assert masked(recogniser, "AB-47", "ab47\ue000") == "ab47"
    assert masked(recogniser, "AB-47", "AB-47", channels=1) == "AB-47"
    assert recogniser.known(Alphabet("a\ue0007")) == "a7"


@pytest.mark.parametrize("frame_width", [2, 4, 10])
def test_other_frames_come_from_stretching(ppocr, frame_width):
    assert masked(loaded(ppocr(V6)), "2935", "2359", frame_width=frame_width) == "2935"


def test_a_dark_and_faint_image_has_nearly_the_scores_of_a_clear_one(ppocr):
    log_probs = runner_of(masked_graph(loaded(ppocr(V6)), "2359").SerializeToString())
    clear = load_pixels(render("2935"), 48, 3)
    assert np.corrcoef(log_probs(clear).ravel(), log_probs(clear // 3 + 10).ravel())[0, 1] > 0.995


@pytest.mark.slow
@pytest.mark.parametrize(("generation", "channels", "frame_width"), [(V6, 3, 10), (V4, 1, 8)])
def test_tensorflow_equals_onnx_runtime_before_and_after_every_weight_changes(
    ppocr, generation, channels, frame_width
):
    alphabet = Alphabet("ab47\ue000")
    recogniser = loaded(ppocr(generation)).extended(alphabet, np.zeros(6, np.float32))
    graph = recogniser.masked(alphabet, channels, frame_width)
    network = imported_network(graph, scales(graph.graph, 1))
    pixels = load_pixels(render("AB-47"), 48, channels)[:, :-3]
    before = network(np.stack([pixels] * 2))[0].numpy()
    assert before == pytest.approx(runner_of(graph.SerializeToString())(pixels), abs=2e-3)

    (changes,) = network.weights
    assert changes.shape[0] > 0.99 * sum(np.prod(t.dims) for t in graph.graph.initializer)
    changes.assign(np.random.default_rng(0).normal(0, 0.02, changes.shape))
    after = network(np.stack([pixels] * 2))[0].numpy()
    assert np.abs(after - before).max() > 0.1
    recogniser.tuned(alphabet, network.layers[-1].trained()).save(Path("tuned.onnx"))
    stored = loaded("tuned.onnx").masked(alphabet, channels, frame_width)
    assert after == pytest.approx(runner_of(stored.SerializeToString())(pixels), abs=2e-3)


def test_the_fused_gelu_has_the_true_gradient():
    x = tf.linspace(-6.0, 6.0, 49)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        ours, theirs = imported._gelu(x), tf.nn.gelu(x)
    np.testing.assert_allclose(tape.gradient(ours, x), tape.gradient(theirs, x), atol=1e-5)


def test_the_dictionary_may_lie_beside_it_and_is_missed_if_not(bare):
    with pytest.raises(GlyphlineError, match="18,710 classes, and its dictionary is missing"):
        loaded("rec")
    write("rec/dict.txt", "a\nb\n")
    with pytest.raises(GlyphlineError, match="its dictionary has 2 symbols"):
        loaded("rec")
    write("rec/dict.txt", "\r\n".join(bare), "utf-8-sig")
    assert loaded("rec").dictionary == ["", *bare, " "]
    Path("rec/dict.txt").unlink()
    YAML(typ="safe").dump({"PostProcess": {"character_dict": bare}}, Path("rec/inference.yml"))
    assert loaded("rec/inference.onnx").dictionary == ["", *bare, " "]


@pytest.mark.parametrize(("part", "cause"), [("v6_det", "text detector"), ("cls", "a classifier")])
def test_the_other_models_of_paddleocr_are_named_as_what_they_are(ppocr, part, cause):
    with pytest.raises(GlyphlineError, match=cause):
        loaded(ppocr(part))


def test_other_files_are_refused(model):
    graph = "g (float[1, 2, 3] x) => (float[1, 2, 3] y) { y = Softmax (x) }"
    onnx.save(onnx.helper.make_model(onnx.parser.parse_graph(graph)), "other.onnx")
    write("two/a.onnx", "text")
    write("two/b.onnx", b"")
    causes = {
        "other.onnx": "does not end in pooling",
        "two/a.onnx": "is not an ONNX file",
        "two/b.onnx": "is not an ONNX file",
        "two": "holds 2: a.onnx, b.onnx",
        "gone.onnx": "does not exist",
        "hf://only-an-owner": "should be like hf://OWNER/NAME",
        model: "was exported by glyphline",
    }
    for name, cause in causes.items():
        assert start_kind(Path(name)) == "recogniser"
        with pytest.raises(GlyphlineError, match=cause):
            loaded(name)


def test_a_name_on_the_hub_survives_being_a_path():
    assert start_name(Path("hf://Owner/name@v1")) == "hf://Owner/name@v1"


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves the folder `rec` as the one repository `owner/rec`."""

    COMMIT = "c0ffee" + "0" * 34

    def do_HEAD(self):
        files, name = sorted(Path("rec").iterdir()), self.path.rpartition("/")[2]
        if "/owner/rec" not in self.path:
            self.send_error(404)
            return b""
        if "/tree/" in self.path:
            listing = [
                {"type": "file", "path": f.name, "size": f.stat().st_size, "oid": f.name}
                for f in files
            ]
            body = json.dumps(listing).encode()
        elif self.path.startswith("/api/"):
            siblings = [{"rfilename": file.name} for file in files]
            body = json.dumps(
                {"id": "owner/rec", "sha": self.COMMIT, "siblings": siblings}
            ).encode()
        else:
            body = Path("rec", name).read_bytes()
        self.send_response(200)
        self.send_header("X-Repo-Commit", self.COMMIT)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", len(body))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


FETCH = """
import sys, pathlib
from glyphline.core.errors import GlyphlineError
from glyphline.model.recogniser_files import find_recogniser
for name in sys.argv[1:]:
    try:
        files = find_recogniser(pathlib.Path(name))
        print(files.origin, files.licence, *sorted(f.name for f in files.network.parent.iterdir()))
    except GlyphlineError as error:
        print(error)
"""


@pytest.mark.slow
def test_the_hubs_client_fetches_it_once_and_then_needs_no_network(ppocr, monkeypatch):
    shutil.copy(ppocr(V6), write("rec/inference.onnx", b""))
    write("rec/README.md", "---\nlicense: apache-2.0\n---\n")
    write("rec/weights.bin", "not wanted")
    for name in [name for name in os.environ if name.startswith("HF_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{(port := free_port())}")
    monkeypatch.setenv("HF_HOME", str(Path("hub").resolve()))
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")

    def fetched():
        names = "hf://owner/rec", "hf://owner/other"
        return run(sys.executable, "-c", FETCH, *names).stdout.splitlines()

    with http.server.ThreadingHTTPServer(("127.0.0.1", port), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        online = fetched()
        server.shutdown()
    for found, missing in online, fetched():
        assert found == f"hf://owner/rec@{Hub.COMMIT} apache-2.0 README.md inference.onnx"
        assert missing.startswith("Cannot download hf://owner/other: ")


@pytest.mark.parametrize("text", ["a\n \n京\n", "a \n  \n京\t", "a\n \n京\n\n\n"])
def test_spaces_and_empty_lines_at_the_end_are_no_symbols(text):
    assert read_dictionary(write("dict.txt", text)) == ["a", " ", "京"]
