"""Each stored format, as c5888c6 wrote it, opens whole and reads as it did then.

`fixtures/released/record.py` says how each file came about. `printed/` has what that commit
printed about them.
"""

import json
import re
import shutil
import zipfile
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from support import (
    built_once,
    mlflow_client,
    plain_records,
    read_csv,
    read_json,
    refused,
    released,
    snapshot,
    started,
    succeeds,
)
from support import glyphline as command

import glyphline

TURNED = "-S convert.turn_tall=true -S convert.two_rows=true"
SOURCES = {
    "builtin": f"varied {TURNED}",
    "ppocr": f"varied {TURNED} -S train.start_from=stand-in.onnx -S convert.unlabelled=unlabelled",
    "deep": "deep -S convert.bit_depth=12 -S convert.right_to_left=true -S convert.color=true",
}
# For each start: the trained folder, its records, its exported file, and the options of `export`.
STARTS = {
    "scratch": ("models/keras", "data/records", "model", "--params params.yaml"),
    "builtin": ("models/builtin", "records/builtin", "builtin", ""),
    "earlier": ("models/earlier", "data/records", "earlier", "--multi-view"),
    "ppocr": ("models/ppocr", "records/ppocr", "ppocr", ""),
}


@pytest.fixture(autouse=True)
def _in_the_released_project(tmp_path_factory, tmp_path):
    unpacked, _ = built_once(tmp_path_factory, "c5888c6", lambda to: str(released("c5888c6", to)))
    shutil.copytree(unpacked, tmp_path, dirs_exist_ok=True)


def loosely(text):
    """Another processor rounds differently."""
    return json.loads(text, parse_float=lambda number: pytest.approx(float(number), abs=1e-3))


def within(now, then):
    """`now`, without the fields that have been added since `then`."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: within(now[key], then[key]) for key in now if key in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(within, now, then))
    return now


def lines_of(file):
    return list(map(loosely, Path(file).read_text().splitlines()))


def assert_as_then(now, then):
    """`now` has JSON on each line."""
    assert then
    assert within(list(map(json.loads, now.splitlines())), then) == then


def assert_predicts_as(name, model, but=()):
    printed = succeeds(f"predict {model} new --json --top 2").stdout
    then = lines_of(f"printed/{name}.jsonl")
    for reading in then:  # a change that CHANGELOG.md lists
        reading["doubtful"] |= not reading["text"]
    assert_as_then(printed, [{key: each[key] for key in each if key not in but} for each in then])


def samples(records):
    return {one.key: (one.text, one.pixels.shape, one.pixels.tobytes()) for one in records}


@pytest.mark.parametrize("name", SOURCES)
def test_records_of_version_2_hold_their_samples_and_their_source_gives_the_same(name):
    folder = f"records/{name}"
    then, described = samples(glyphline.Dataset(folder)), read_json(folder, "dataset.json")
    assert (described["format_version"], sum(described["counts"].values())) == (2, len(then))
    stored = plain_records(folder).items()
    assert then == {key: (text, pixels.shape, pixels.tobytes()) for key, (text, pixels) in stored}

    succeeds(f"convert {SOURCES[name]} --out {folder}")
    assert samples(glyphline.Dataset(folder)) == then
    assert read_json(folder, "dataset.json")["preprocessing"] == described["preprocessing"]


@pytest.mark.parametrize("name", ["model", "model-int8", "builtin", "earlier", "ppocr"])
def test_an_exported_model_reads_and_describes_itself_the_same(name):
    assert_predicts_as(name, f"models/{name}.onnx")
    printed = succeeds(f"info models/{name}.onnx --json").stdout
    assert_as_then(printed, lines_of(f"printed/{name}.json"))


@pytest.mark.slow
def test_a_frozen_head_says_why_it_is_no_start():
    line = "train records/ppocr --out next -S train.start_from=models/ppocr"
    assert "is a head on a frozen PP-OCR" in refused(line)


@pytest.mark.slow
@pytest.mark.parametrize("start", STARTS)
def test_a_trained_model_exports_over_its_old_file_and_reads_the_same(start):
    folder, records, name, options = STARTS[start]
    succeeds(f"export {folder} --records {records} --out models/{name}.onnx {options}")
    assert_predicts_as(name, f"models/{name}.onnx", but={"doubtful"})  # it now has a threshold
    now = json.loads(succeeds(f"info models/{name}.onnx --json").stdout)
    then = read_json(f"printed/{name}.json")
    kept = "run_id", "data_hash", "start", "pretrained", "model_labelled", "compared"
    assert {key: now[key] for key in kept} == {key: then[key] for key in kept}


@pytest.mark.slow
@pytest.mark.parametrize("start", ["builtin", "earlier"])  # `earlier` has the network of `scratch`
def test_a_trained_model_starts_a_training_in_place_of_an_old_checkpoint(start):
    folder, records, *_ = STARTS[start]
    options = "-S train.steps=1 -S train.learning_rate=1e-6 -S train.batch_size=4"
    succeeds(f"train {records} --out stopped {options} -S train.start_from={folder}")
    now, then = read_json("stopped/model.json"), read_json(folder, "model.json")
    assert now["val_accuracy"] >= then["val_accuracy"] > 0.8
    assert now["info"]["preprocessing"] == then["info"]["preprocessing"]
    assert not Path("stopped.checkpoints").exists()


@pytest.mark.slow
def test_a_litert_model_is_known_as_ours_and_a_new_one_has_its_description():
    def description():
        return zipfile.Path("models/model.tflite", "glyphline.json").read_text()

    then = json.loads(description())
    succeeds("export models/keras --params params.yaml --target litert")
    kept = "alphabet", "height", "channels", "frame_width", "merge_repeated", "pattern", "run_id"
    assert {key: json.loads(description())[key] for key in kept} == {key: then[key] for key in kept}


@pytest.mark.slow
def test_a_browser_folder_is_known_as_ours_and_a_new_one_has_its_files():
    assert_predicts_as("model", "models/browser/model.onnx")
    then = snapshot("models/browser")
    succeeds("export models/keras --params params.yaml --target browser")
    assert snapshot("models/browser").keys() >= then.keys()
    assert re.search(r"export .*loadReader", Path("models/browser/glyphline.js").read_text())


def test_the_champion_reads_the_same_and_downloads():
    assert_predicts_as("model", "models:/glyphline@champion")
    succeeds("download models:/glyphline@champion --out champion.onnx")
    assert Path("champion.onnx").read_bytes() == Path("models/model.onnx").read_bytes()


@pytest.mark.slow
def test_the_pipelines_commands_replace_their_outputs_and_challenge_the_champion():
    """As `dvc repro` runs them, but for the number of steps."""
    pipeline = YAML().load(Path("dvc.yaml"))
    places, before = pipeline["vars"][0]["path"], read_json("models/keras/model.json")["info"]

    def filled(text):
        return re.sub(r"\$\{path\.(\w+)}", lambda found: places[found[1]], text)

    for name, stage in pipeline["stages"].items():
        short = " -S train.steps=1 -S train.must_learn=false" * (name == "train")
        succeeds(filled(stage["cmd"]).removeprefix("glyphline ") + short)
        for output in (*stage.get("outs", []), *stage.get("metrics", []), *stage.get("plots", [])):
            assert Path(filled(*output)).exists()
    assert read_json("models/keras/model.json")["info"]["run_id"] != before["run_id"]
    registered = read_json("models/registered.json")
    assert registered["version"] == 2
    assert registered["promotion"]["comparison"]["champion_version"] == 1
    assert_predicts_as("model", "models:/glyphline@champion")


@pytest.mark.slow
def test_a_report_finds_its_version_and_a_new_one_has_its_scores():
    assert "models:/glyphline/1" in succeeds("register models/model.onnx --report report").stdout
    shutil.copytree("report", "then")
    succeeds("evaluate models/model.onnx --params params.yaml --out report")
    assert_as_then(Path("report/readings.jsonl").read_text(), lines_of("then/readings.jsonl"))
    then = loosely(Path("then/metrics.json").read_text())
    assert within(read_json("report/metrics.json"), then) == then
    now, then = (read_csv(folder, "suspects.csv")[:4] for folder in ("report", "then"))
    assert [row["key"] for row in now] == [row["key"] for row in then]


def test_the_label_file_and_corrections_give_the_same_samples():
    succeeds("convert photos --out again -S convert.corrections=corrections.csv")
    now = samples(glyphline.Dataset("again"))
    assert now == samples(glyphline.Dataset("records/corrected"))
    assert {"007", "=1+2"} <= {text for text, *_ in now.values()}
    picked = {Path(row["image"]).name for row in read_csv("picks.csv")}
    assert len(picked) == 4
    assert picked <= samples(glyphline.Dataset("again", "train")).keys()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "name"), [("--order picks.csv", "label"), ("--review report", "review")]
)
def test_the_page_goes_on_where_it_was_and_keeps_the_other_rows(option, name):
    then = read_json(f"printed/{name}.json")
    last, before = then["history"][0], read_csv(then["file"])
    with started(f"label photos {option}") as page:
        _, now = page.ask("/api/state")
        answer = {"name": last["name"], "text": "210", "source": "typed", "was": last["text"]}
        assert page.ask("/api/labels", [answer])[0] == 200
    assert within(now["history"], then["history"]) == then["history"]
    assert (now["done"], now["total"]) == (then["done"], then["total"])
    after = [within(row, before[0]) for row in read_csv(then["file"])]
    assert len(after) == len(before)
    assert [row["text"].lstrip("'") for row in after if row not in before] == ["210"]


def test_drift_finds_the_same_and_replaces_its_page():
    result = command("drift models/model.onnx dark --json --page drift.html")
    assert result.exit_code == 3, result.output
    now, then = json.loads(result.stdout), loosely(Path("printed/drift.json").read_text())
    assert now.keys() >= then.keys()
    for report in now, then:  # the wording may change
        del report["changes"]
        for finding in report["findings"]:
            del finding["message"], finding["before"], finding["now"]
    assert within(now, then) == then


def test_an_unsent_log_reaches_its_run():
    (log,) = Path("mlflow-unsent").glob("*.json")
    assert log.stem in succeeds("send").stdout
    client = mlflow_client(".")
    run = client.get_run(log.stem)
    assert (run.info.status, run.data.params["train.steps"]) == ("FINISHED", "2")
    assert client.get_metric_history(log.stem, "val_loss")
    assert len(client.list_artifacts(log.stem, "training")) == 2
    assert not log.exists()


def test_raw_data_and_dumps_convert():
    assert sorted(one.text for one in glyphline.convert("raw", "back")) == ["COTE", "RBWP", "RFME"]
    for kind in "folder", "onehot", "lmdb", "minidb":
        dataset = glyphline.convert(f"dumps/{kind}", kind)
        assert dataset.counts == read_json(f"dumps/{kind}/dump.json")["counts"]
