import random
import shutil
from pathlib import Path

import onnx
import pytest
from PIL import ImageOps
from support import SCRATCH, all_runs, mlflow_client, read_json, refused, render, succeeds, write

import glyphline
from glyphline.pipeline.register.evidence import Duel, read_test_split
from glyphline.pipeline.register.promotion import Comparison
from glyphline.pipeline.register.sketch import shares_samples, sketch
from glyphline.reading import onnx_model
from glyphline.records.manifest import Manifest

pytestmark = pytest.mark.usefixtures("empty_store")


def editable(project):
    model = onnx.load(project / "model.onnx")
    model.metadata_props.remove(
        next(p for p in model.metadata_props if p.key == onnx_model.CHECKSUM_KEY)
    )
    return model


def variant(project, name, blind_to=""):
    """The project's model as another file, which never reads the symbols of `blind_to`."""
    model = editable(project)
    model.doc_string = name
    last = [node for node in model.graph.node if node.op_type == "Conv"][-1]
    (bias,) = (one for one in model.graph.initializer if one.name in last.input[2:])
    values = onnx.numpy_helper.to_array(bias).copy()
    values[["_0123457".index(symbol) for symbol in blind_to]] = -100
    bias.CopyFrom(onnx.numpy_helper.from_array(values, bias.name))
    onnx.save(model, f"{name}.onnx")
    return f"{name}.onnx"


def registered(model, records, options=""):
    succeeds(f"evaluate {model} --records {{}} --out report", records)
    succeeds(f"register {model} --out receipt.json {options}")
    return read_json("receipt.json")


def aliases():
    found = mlflow_client(".").get_registered_model("glyphline").aliases
    return {alias: int(version) for alias, version in found.items()}


@pytest.mark.slow
def test_only_a_better_model_displaces_the_champion(project):
    records, client = project / "records", mlflow_client(".")
    registered(variant(project, "middling", "7"), records)
    assert aliases() == {"champion": 1}
    for name, blind_to in ("worse", "71"), ("equal", "7"):
        assert registered(variant(project, name, blind_to), records)["promotion"]["alias"] is None
        assert aliases() == {"champion": 1}
        assert Path("champion.onnx").read_bytes() == Path("middling.onnx").read_bytes()
    # The champion is scored afresh, whatever its tag claims.
    client.set_model_version_tag("glyphline", "1", "test_accuracy", "1.0")
    comparison = registered(variant(project, "better"), records)["promotion"]["comparison"]
    assert aliases() == {"champion": 4}
    assert Path("champion.onnx").read_bytes() == Path("better.onnx").read_bytes()
    tags = client.get_model_version("glyphline", 4).tags
    assert tags["test_count"] == str(comparison["challenger"]["count"])
    assert tags["test_interval"].startswith(f"{comparison['challenger']['accuracy_low']:.4f} to ")

    labels = [record.text for record in glyphline.Dataset(records, "test")]
    assert comparison["only_challenger_right"] == sum("7" in text for text in labels) > 0
    assert comparison["only_champion_right"] == 0
    said = {n: client.get_model_version("glyphline", n).description for n in (1, 2, 4)}
    assert "Replaced: by version 4" in said[1]
    assert "does not beat version 1" in said[2]
    assert "it beats version 1" in said[4]
    # Each file's scores have a run of their own.
    assert len(all_runs(client)) == 4
    run = client.get_run(client.get_model_version("glyphline", 4).run_id)
    assert run.data.metrics["champion_test_accuracy"] == comparison["champion"]["accuracy"]
    assert client.download_artifacts(run.info.run_id, "report/promotion.json", ".")


@pytest.mark.slow
def test_a_version_that_lost_keeps_that_record_when_it_cannot_be_compared_again(project):
    shutil.copytree(project / "records", "records")
    registered(variant(project, "good"), "records")
    registered(variant(project, "worse", "7"), "records")
    shutil.rmtree("records")
    assert "needs the test records" in succeeds("register worse.onnx").stderr
    assert "does not beat" in mlflow_client(".").get_model_version("glyphline", 2).description


def test_a_champions_readings_are_folded_as_the_labels_were(project):
    model = editable(project)
    (stored,) = (one for one in model.metadata_props if "0123457" in one.value)
    stored.value = stored.value.replace('"0123457"', '"A 23457"')
    onnx.save(model, "unfolded.onnx")
    rows = [(render("2017", seed), "2A 7") for seed in range(30)]
    glyphline.convert(rows, "records", height=16, label_case="lower", drop_spaces=True)
    champion, records = onnx_model.OnnxModel(Path("unfolded.onnx")), Path("records")
    assert set(
        read_test_split(champion, records, Manifest.load(records), whole=False).values()
    ) == {("2a7", "2a7")}


@pytest.mark.slow
def test_the_minimum_holds_for_the_first_model_and_a_rerun_decides_again(project):
    model = variant(project, "middling", "7")
    first = registered(model, project / "records", "-S register.min_accuracy=99%")
    assert "below register.min_accuracy" in first["promotion"]["reason"]
    assert aliases() == {}
    for _ in range(2):
        again = succeeds(f"register {model}")
        assert again.stdout == "Found models:/glyphline/1\n"
        assert "Now @champion is version 1." in again.stderr
    assert aliases() == {"champion": 1}
    (only,) = mlflow_client(".").search_model_versions()
    assert only.description.endswith("\n\nDecision: Promoted to champion: there was no champion.")
    assert only.description.startswith("Accuracy: ")
    assert len(list(Path("mlruns").rglob("MLmodel"))) == 1


@pytest.mark.slow
def test_unrelated_data_has_a_champion_of_its_own(project):
    """The same symbols, labels and file names, but other pictures."""
    registered(variant(project, "upright"), project / "records")
    Path("Turned digits").mkdir()
    for number, path in enumerate(sorted((project / "images").iterdir())):
        image = render(path.name.partition("_")[0], number)
        ImageOps.invert(ImageOps.flip(image)).save(Path("Turned digits", path.name))
    succeeds("convert 'Turned digits' --out records -S convert.height=16")
    for version, steps in (2, 1), (3, 100):
        succeeds(f"train records -S train.steps={steps} -S train.validations=1 {SCRATCH}")
        succeeds("export models/keras --records records -S export.check_images=1")
        promotion = registered("models/model.onnx", "records")["promotion"]
        assert aliases() == {"champion": 1, "champion-turned-digits": version}
    assert promotion["comparison"]["champion_version"] == 2


@pytest.mark.slow
def test_corrected_labels_keep_the_champion_and_less_detail_does_not_unseat_it(project):
    registered(variant(project, "champion"), project / "records")
    write("mine.csv", "key,text\n007_501.png,117\n")
    line = "convert {} --out records -S convert.height=8 -S convert.corrections=mine.csv"
    succeeds(line, project / "images")
    succeeds(f"train records -S train.steps=70 -S train.validations=1 {SCRATCH}")
    succeeds("export models/keras --records records -S export.check_images=1")
    promotion = registered("models/model.onnx", "records")["promotion"]
    assert promotion["comparison"]["champion_version"] == 1
    assert aliases() == {"champion": 1}


@pytest.mark.slow
def test_with_no_way_to_compare_the_champion_stays(project):
    shutil.copytree(project / "records", "records")
    registered(variant(project, "middling", "7"), "records")
    succeeds(f"evaluate {variant(project, 'better')} --records records")
    Path("records").rename("moved")
    assert "needs the test records" in succeeds("register better.onnx").stderr
    succeeds("convert {} --out others -S convert.limit=50", project / "images")
    assert "other records than others" in refused("register better.onnx --records others")

    stored = next(Path("mlruns").rglob("middling.onnx"))
    stored.rename("kept")
    assert "could not be loaded" in succeeds("register better.onnx --records moved").stderr
    assert aliases() == {"champion": 1}
    Path("kept").rename(stored)
    succeeds("register better.onnx --records moved")
    assert aliases() == {"champion": 2}


@pytest.mark.parametrize(
    ("champion", "challenger", "won"),
    [("xx", "ab", True), ("ab", "ab", False), ("xx", "ax", True), ("ax", "xx", False)],
)
def test_accuracy_decides_and_then_character_errors(champion, challenger, won):
    assert Comparison.of(1, [Duel("ab", champion, challenger)]).won == won


def test_samples_are_recognised_under_other_names_at_another_height(project):
    sketched = sketch(glyphline.Dataset(project / "records", "test"))
    paths = sorted((project / "images").iterdir())
    rows = [(path.read_bytes(), path.name.partition("_")[0]) for path in paths]
    assert shares_samples(sketched, glyphline.convert(rows, "higher", height=32, color=True))
    texts = random.Random(0).choices(["88", "99"], k=len(rows))
    relabelled = [(image, text) for (image, _), text in zip(rows, texts, strict=True)]
    assert not shares_samples(sketched, glyphline.convert(relabelled, "relabelled"))
    assert not shares_samples("", glyphline.Dataset(project / "records"))


@pytest.mark.slow
def test_a_gain_that_may_be_luck_promotes_only_if_the_user_says_so(project):
    texts = ["17", *(f"{a}{b}" for a in "23" for b in "1345")]
    rows = [(render(text, 7000), text, "test") for text in texts]
    records = glyphline.convert(rows, "nine", ["image", "text", "split"], height=16).folder
    registered(variant(project, "first", "7"), records)
    promotion = registered(variant(project, "second"), records)["promotion"]
    assert promotion["alias"] is None
    assert "the data cannot decide" in promotion["reason"]
    assert "9 test images (1 gained, 0 lost)" in promotion["reason"]
    registered("second.onnx", records, "-S register.significance=1")
    assert aliases() == {"champion": 2}


@pytest.mark.slow
def test_a_file_of_the_users_own_is_not_replaced_by_the_champion(project):
    write("champion.onnx", "mine")
    succeeds(f"evaluate {variant(project, 'first')} --records {{}}", project / "records")
    assert "champion was not written" in succeeds("register first.onnx --out receipt.json").stderr
    assert Path("champion.onnx").read_text() == "mine"
    assert read_json("receipt.json")["promotion"]["alias"] == "champion"


@pytest.mark.slow
def test_images_that_the_champion_was_trained_on_are_left_out_after_a_new_split(project):
    shutil.copytree(project / "keras", "keras")  # beside the model, as in a project
    registered(variant(project, "first", "7"), project / "records")
    options = "-S convert.height=16 -S convert.test_fraction=0.4"
    succeeds(f"convert {{}} --out records {options}", project / "images")
    comparison = registered(variant(project, "second"), "records")["promotion"]["comparison"]
    before, now = (
        len(glyphline.Dataset(each, "test")) for each in (project / "records", "records")
    )
    assert comparison["champion"]["count"] == before < now / 2
