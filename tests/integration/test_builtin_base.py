"""Fine-tuning the built-in base on a few labels."""

import base64
import random
import shutil
import string
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
import support
from PIL import ImageOps
from support import (
    built_once,
    only_run,
    probability,
    read_json,
    refused,
    render,
    succeeds,
    write,
)

import glyphline
from glyphline.ctc.alphabet import Alphabet
from glyphline.images.decoding import to_pixels
from glyphline.images.samples import Record
from glyphline.model.base import FILE, Base
from glyphline.model.network import build_base_network
from glyphline.pipeline.export import export
from glyphline.pipeline.export.static_int8 import quantised
from glyphline.pipeline.train import train
from glyphline.pipeline.train.pretrain import pretrain
from glyphline.pipeline.train.record_set import RecordSet
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.pipeline.train.training import load_and_plan
from glyphline.pipeline.train.zero_shot import read_with_base
from glyphline.reading.onnx_model import INT8_KEY, OnnxModel, runner_of
from glyphline.render import typefaces
from glyphline.render.renderer import Renderer

LETTERS = string.ascii_uppercase.replace("K", "")


def codes(count, symbols, seed=0):
    return support.codes(count, symbols, 4, seed)


def share_read(reader, texts, change=lambda image: image):
    readings = [reader.read(change(render(text, 999))).text for text in texts]
    return np.mean([read == text for read, text in zip(readings, texts, strict=True)])


def records_of(texts, change=lambda image: image, **params):
    rows = [(change(render(text, seed)), text) for seed, text in enumerate(texts)]
    return glyphline.convert(rows, "records", **params).folder


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """Every stage, on 60 labels that lack K, of which a fifth are upside down."""

    def build(folder):
        for seed, text in enumerate(codes(60, LETTERS)):
            image = render(text, seed).rotate(0 if seed % 5 else 180)
            image.save(write(folder / f"images/{text}_{seed}.png", b""))
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            lines = (
                "convert images --out records",
                "train records --out keras -S train.steps=100 -S train.batch_size=16 "
                "-S train.validations=2 -S train.flat_start=100",
                "export keras --records records --out model.onnx",
                "evaluate model.onnx --records records",
            )
            return "".join(succeeds(line).output for line in lines)

    return built_once(tmp_path_factory, "tuned", build)


def test_the_base_is_small_and_reads_each_style_as_it_comes():
    base = Base.load()
    assert FILE.stat().st_size < 3e6
    alphabet, rng = Alphabet(base.alphabet), random.Random(1)
    network = build_base_network(32, 1, alphabet.class_count)
    network.set_weights(base.weights)
    for style in "printed", "plate", "segments", "dots", "drum":
        renderer, texts = Renderer(styles=[style]), codes(30, string.digits)
        images = [renderer.draw(text, rng, 32, 1).resize((96, 32)) for text in texts]
        readings = map(alphabet.decode, network(np.stack(images)[..., None]).numpy())
        assert sum(map(str.__eq__, readings, texts)) >= 21, style


@pytest.mark.slow
def test_few_labels_give_a_reader_that_says_what_it_chose(tuned):
    folder, said = tuned
    assert share_read(glyphline.Reader(folder / "model.onnx"), codes(40, LETTERS, 1)) >= 0.9
    for words in (
        "Chose train.start_from=builtin",
        "Chose train.both_ways_up=true",
        "Chose train.last_fit=true",
        "train.flat_start=100 has no effect, as the built-in base already knows",
        "Adding K to the alphabet",
        "Cross-validation gives an accuracy of",
        "was then refitted on all labels",
        "The built-in base, before training",
        "can go unchecked",
    ):
        assert words in said


@pytest.mark.slow
def test_a_letter_that_no_label_held_is_read(tuned):
    texts = [f"{text[:2]}K{text[3:]}" for text in codes(40, LETTERS, 2)]  # of the usual length
    assert share_read(glyphline.Reader(tuned[0] / "model.onnx"), texts) >= 0.8


@pytest.mark.slow
def test_turned_inverted_and_padded_images_read_as_the_plain_ones(tuned):
    reader, image = glyphline.Reader(tuned[0] / "model.onnx"), render("RAFT", 999)
    plain, turned = reader.read(image), reader.read(image.rotate(180))
    negative = reader.read(ImageOps.invert(image))
    padded = reader.read(ImageOps.expand(image, (16, 8), "black"))
    assert plain == turned == padded
    assert (negative.text, negative.confidence) == ("RAFT", pytest.approx(plain.confidence, 1e-3))
    places = np.array([character.position for character in plain.characters])
    assert [c.position for c in turned.characters] == pytest.approx(1 - places)
    shifted = (16 + places * image.width) / (image.width + 32)
    assert [c.position for c in padded.characters] == pytest.approx(shifted)
    assert "either" in succeeds("info {}", tuned[0] / "model.onnx").stdout


@pytest.mark.slow
def test_test_time_augmentation_fixes_loose_crops(tuned):
    def loose(image):  # with grain, so that it is no padding
        rows = np.random.default_rng(0).integers(235, 247, (2, 24, image.width), np.uint8)
        return np.concatenate([rows[0], image, rows[1]])

    twice, once = (OnnxModel(tuned[0] / "model.onnx") for _ in range(2))
    once.info = once.info.model_copy(update={"second_look": False})
    shares = [share_read(glyphline.Reader(m), codes(60, LETTERS, 3), loose) for m in (once, twice)]
    assert shares[1] >= shares[0] + 0.2


@pytest.mark.slow
def test_a_fine_tuned_model_can_be_fine_tuned_again_at_its_own_size(tuned, empty_store):
    for seed, text in enumerate(codes(30, LETTERS)):
        render(text, seed).resize((184, 64)).convert("RGB").save(write(f"new/{text}.png", b""))
    start = "-S train.start_from={}"
    said = succeeds(f"convert new --out records {start}", tuned[0] / "keras").stderr
    assert "Chose convert.height=32: the model in train.start_from" in said
    assert "no effect" not in said
    succeeds(f"train records --out again -S train.steps=3 {start}", tuned[0] / "keras")
    model = read_json("again/model.json")
    assert model["info"]["both_ways_up"]
    assert model["val_accuracy"] > 0.5


def in_two_colours(image):
    return ImageOps.colorize(image, (200, 0, 0), (250, 250, 120))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "params"),
    [
        (in_two_colours, {"color": True, "height": 24}),
        (lambda image: image, {"height": 80}),
        (lambda image: image.resize((15, 16)), {}),
    ],
    ids=["colour", "high", "narrow"],
)
def test_the_base_reads_at_once_in_any_colour_height_and_width(change, params, empty_store):
    records_of(codes(30, "2345678"), change, **params)
    succeeds(
        "train records --out keras -S train.steps=12 -S train.batch_size=8 -S train.validations=1"
    )
    succeeds("export keras --records records --out model.onnx")
    assert only_run().data.params["train.start_from"] == "builtin"
    assert share_read(glyphline.Reader("model.onnx"), codes(20, "2345678", 1), change) >= 0.5


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"size": "small"}, "train.size"),
        ({"ctc_merge_repeated": False}, "train.ctc_merge_repeated"),
    ],
)
def test_a_setting_that_the_base_cannot_honour_starts_from_scratch(setting, cause):
    training = load_and_plan(records_of(codes(12, "123")), TrainSettings(**setting))
    assert training.start.kind == "scratch"
    assert cause in training.plan.reasons["start_from"]


@pytest.mark.parametrize(
    ("start", "given", "used"),
    [("builtin", 50, 0), (None, 100, 0), (None, 50, 50), ("scratch", None, 100)],
)
def test_only_a_network_from_scratch_takes_a_flat_start(start, given, used):
    settings = TrainSettings(start_from=start, flat_start=given, steps=1)
    assert load_and_plan(records_of(codes(12, "123")), settings).plan.flat_start == used


def test_a_folder_wins_over_a_keyword(project):
    records = records_of(codes(12, "123"), height=16)
    assert load_and_plan(records, TrainSettings(start_from="Scratch")).start.kind == "scratch"
    assert "leave size unset" in refused("train r -S train.start_from=builtin -S train.size=small")
    shutil.copytree(project / "keras", "builtin")
    assert load_and_plan(records, TrainSettings(start_from="builtin")).start.kind == "earlier"


def test_rendered_lines_never_validate_and_validation_joins_only_the_refitting():
    records = records_of(codes(40, string.digits), alphabet="0123456789X")
    training = load_and_plan(records, TrainSettings(steps=10))
    stored = {s: {record.key for record in glyphline.Dataset(records, s)} for s in ("train", "val")}
    assert {record.key for record in training.data.val} == stored["val"]
    assert {record.key for record in training.data.without(stored["val"])} == stored["train"] | {""}
    everything = {record.key for record in training.data.without(set())}
    assert everything == stored["train"] | stored["val"] | {""}
    assert training.start.manifest.alphabet == "0123456789X"
    assert not training.zero_shot.both_ways_up


def test_the_base_tells_familiar_images_from_those_in_another_style_or_script():
    def looked_at(texts, change=lambda image: image, labelled=str):
        rows = [(change(render(text, seed)), labelled(text)) for seed, text in enumerate(texts)]
        return load_and_plan(glyphline.convert(rows, "records").folder, TrainSettings(steps=3)).plan

    texts, greek = codes(20, "2345679"), str.maketrans("2345679", "βγδεζηθ")
    usual, mirrored = looked_at(texts), looked_at(texts, ImageOps.mirror)
    other_script = looked_at(texts, labelled=lambda text: text.translate(greek))
    assert mirrored.learning_rate == other_script.learning_rate > usual.learning_rate
    assert usual.synthetic == other_script.synthetic > mirrored.synthetic == 0


def test_clean_prints_keep_their_margins():
    def flat(image):
        return ImageOps.expand(image.point(lambda grey: 255 * (grey > 128)), 6, 255)

    settings = TrainSettings(start_from="scratch")
    assert not load_and_plan(records_of(codes(12, "123"), flat), settings).data.lacks_padding
    assert load_and_plan(records_of(codes(12, "123")), settings).data.lacks_padding


@pytest.mark.slow
def test_pretraining_writes_a_base_like_the_built_in_one():
    fonts = Path(typefaces.__file__).with_name("fonts")
    pretrain(fonts, write("words", "one\nTwo\nnaïve\nit's\n"), Path("new.npz"), steps=2)
    new, shipped = Base.load(Path("new.npz")), Base.load()
    assert new.alphabet == shipped.alphabet
    assert [w.shape for w in new.weights] == [w.shape for w in shipped.weights]
    assert all(np.isfinite(weight).all() for weight in new.weights)


@pytest.mark.slow
def test_the_base_fine_tunes_in_mixed_precision(empty_store):
    records = records_of(codes(20, string.digits))
    settings = TrainSettings(steps=3, batch_size=2, validations=1, mixed_precision=True)
    assert train.train(records, Path("keras"), settings).val_accuracy >= 0.5


@pytest.mark.slow
def test_the_reader_runs_an_int8_copy_and_other_programs_the_float_graph(tuned):
    model = OnnxModel(tuned[0] / "model.onnx")
    metadata = {each.key: each.value for each in onnx.load(tuned[0] / "model.onnx").metadata_props}
    copy = onnx.load_from_string(zlib.decompress(base64.b64decode(metadata[INT8_KEY])))
    assert sum(node.op_type == "QuantizeLinear" for node in copy.graph.node) >= 8
    in_float, gaps = runner_of(model.content), []
    for seed, text in enumerate(codes(20, LETTERS, 7)):
        pixels = model.fitted(model.line(render(text, seed)))
        ours, theirs = model.log_probs(pixels), in_float(pixels)
        assert model.alphabet.decode(ours) == model.alphabet.decode(theirs)
        # Of whole texts, as rounding can move a character to the next frame at no cost.
        gaps.append(np.ptp([probability(model.alphabet, text, each) for each in (ours, theirs)]))
    assert 0 < np.mean(gaps) < 0.03  # over 0.1 with a quarter of each layer's range

    changed = onnx.load(tuned[0] / "model.onnx")
    assert changed.metadata_props.pop().key == "glyphline_sha256"
    assert np.array_equal(OnnxModel(changed.SerializeToString(), "It").log_probs(pixels), theirs)


@pytest.mark.slow
@pytest.mark.parametrize("degrees", [0, 180])
def test_an_int8_copy_that_reads_worse_is_left_out(tuned, monkeypatch, degrees):
    def with_too_narrow_ranges(*arguments):
        copy = onnx.load_from_string(quantised(*arguments))
        for scale in copy.graph.initializer:
            if scale.name.endswith("_scale") and not scale.dims:
                scale.float_data[0] /= 100
        return copy.SerializeToString()

    monkeypatch.setattr(export, "quantised", with_too_narrow_ranges)
    records = records_of(codes(30, LETTERS, 8), lambda image: image.rotate(degrees))
    line = f"export {tuned[0]}/keras --records {records} -S export.check_images=1"
    assert "Reading in float32" in (said := succeeds(line).stderr)
    assert f"The model was not trained on {records}" in said
    assert INT8_KEY.encode() not in Path("models/model.onnx").read_bytes()


def test_images_are_narrowed_only_where_the_base_then_reads_better():
    def reads_narrower(stretch):
        images = ((text, render(text, 1)) for text in codes(20, LETTERS))
        wide = ((text, image.resize((image.width * stretch, 32))) for text, image in images)
        records = RecordSet.of(Record(text, text, to_pixels(image)) for text, image in wide)
        return read_with_base(records, False).narrower_loss < 0.9

    assert [reads_narrower(1), reads_narrower(4)] == [False, True]


@pytest.mark.parametrize(("crowded", "frame_width"), [(1, 4), (12, 2)])
def test_one_crowded_label_does_not_stretch_every_image(crowded, frame_width):
    rows = [(render(text, seed), text) for seed, text in enumerate(codes(60, LETTERS))]
    rows += [(render("ABCD", seed).resize((32, 32)), "ABCDEFGHIJ") for seed in range(crowded)]
    records = glyphline.convert(rows, "records", test_fraction=0, check_labels=False).folder
    plan = load_and_plan(records, TrainSettings(steps=1, both_ways_up=False)).plan
    assert (plan.frame_width, plan.skips_long_labels) == (frame_width, crowded == 1)
