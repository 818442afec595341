"""No command deletes or replaces a file that it did not write, and each replaces its own."""

import json
import shutil
from pathlib import Path

import lmdb
import onnx
import pytest
from PIL import Image
from support import (
    RELEASED,
    built_once,
    glyphline,
    image_folder,
    read_csv,
    read_json,
    released,
    render,
    snapshot,
    succeeds,
    write,
    write_rows,
)

CAPTCHAS = "-S prepare.dataset=captcha -S prepare.captcha.count=3"
# By the folder that it writes, each command as it runs in the released project.
COMMANDS = {
    "raw": f"prepare {CAPTCHAS}",
    "data/records": "convert images.zip",
    "data/stamp": "stamp",
    "models/keras": "train data/records -S train.steps=1 -S train.start_from=scratch",
    "report": "evaluate models/model.onnx",
    "dumps/folder": "dump data/records --to folder",
    "dumps/part": "dump data/records --to folder --limit 2",
    "dumps/onehot": "dump data/records --to onehot",
    **{f"dumps/{kind}": f"dump glyphs --to {kind}" for kind in ("leveldb", "lmdb", "minidb")},
}
SLOW = ("models/keras", "report")


# Of what the releases wrote, these tests need no more.
NEEDED = (
    *("data", "raw", "dumps", "report", "images.zip", "dvc.yaml", "params.yaml"),
    *("models/keras", "models/model.onnx", "models/registered.json"),
    *("mlflow.db", "mlruns", "mlflow-unsent"),
)
# The first two wrote no checksum into a model, and no list of files into a folder.
FIRST, EARLY, LATEST = "9da4316", "390598e", "c5888c6"
in_an_early_project = pytest.mark.parametrize("_project", [EARLY], indirect=True)


@pytest.fixture
def written_by(tmp_path_factory):
    """From a commit to its unpacked project, which is only to read."""

    def unpacked(commit):
        return built_once(tmp_path_factory, commit, lambda to: str(released(commit, to)))[0]

    return unpacked


@pytest.fixture(autouse=True)
def _project(request, written_by):
    project = written_by(getattr(request, "param", LATEST))
    Path("models").mkdir()
    for name in NEEDED:
        (shutil.copytree if (project / name).is_dir() else shutil.copy)(project / name, name)


def run_again(out):
    if "leveldb" in out:
        pytest.importorskip("plyvel")
    if "glyphs" in COMMANDS[out] and not Path("glyphs").exists():
        succeeds("convert images.zip --out glyphs -S convert.name_pattern=^(.)")
    succeeds(f"{COMMANDS[out]} --out {out}")


def assert_kept(line, cause):
    before = snapshot(".")
    result = glyphline(line)
    assert result.exit_code == 1
    (message,) = result.stderr.splitlines()  # so no work came first
    assert cause in message
    assert snapshot(".") == before


def relabel(path, row=0):
    """In place, with everything else byte for byte as it was."""
    rows = read_csv(path)
    rows[row]["text"] = "777" if rows[row]["text"] != "777" else "111"
    write_rows(path, rows)


def append(path):
    with Path(path).open("ab") as file:
        file.write(b"checked,by,me,today\r\n")


def photograph(path):
    Image.new("RGB", (400, 300)).save(path, "PNG")


def note(path):
    write(path, json.dumps(read_json(path) | {"note": "mine"}))


def add_pair(path):
    with lmdb.open(str(Path(path).parent)) as database, database.begin(write=True) as transaction:
        transaction.put(b"mine", b"x")


# Each is a file in an output, and what the user does to it.
CHANGES = [
    ("raw", "MINE_000001.png", photograph),
    ("raw", "t10k-labels-idx1-ubyte", append),
    (
        "data/records",
        "my-backup.tfrecord",
        lambda p: shutil.copy("data/records/val-00000.tfrecord", p),
    ),
    (
        "data/records",
        "val-00000.tfrecord",
        lambda p: shutil.copy("data/records/test-00000.tfrecord", p),
    ),
    ("data/records", "skipped.csv", append),
    ("data/records", "duplicates.csv", append),
    ("data/records", "samples.png", photograph),
    ("data/records", "dataset.json", note),
    ("data/stamp", "inputs.json", lambda path: write(path, '["mine"]')),
    ("models/keras", "history.csv", append),
    (
        "models/keras",
        "model.keras",
        lambda p: shutil.copy(RELEASED / FIRST / "models/keras/model.keras", p),
    ),
    ("report", "suspects.csv", relabel),
    ("report", "report.html", lambda path: write(path, "<!doctype html><p>Mine</html>")),
    ("report", "metrics.json", note),
    ("report", "readings.jsonl", append),
    ("report", "samples.png", photograph),
    ("report", "example.png", photograph),
    ("report", "accuracy-by-coverage.png", photograph),
    ("dumps/folder", "labels.csv", relabel),
    ("dumps/folder", "train/00000500.png", photograph),
    ("dumps/part", "labels.csv", relabel),
    ("dumps/onehot", "train.tfrecords", append),
    ("dumps/minidb", "train.minidb", append),
    ("dumps/lmdb", "train-lmdb/data.mdb", add_pair),
    ("dumps/leveldb", "train-leveldb/1.lst", append),
]


def assert_each_change_is_kept(out):
    shutil.copytree(out, "unchanged", dirs_exist_ok=False)
    for name, change in (case[1:] for case in CHANGES if case[0] == out):
        change(Path(out, name))
        assert_kept(
            f"{COMMANDS[out]} --out {out}", f"holds {name}, which this command did not write"
        )
        shutil.rmtree(out)
        shutil.copytree("unchanged", out)
    shutil.rmtree("unchanged")


@pytest.mark.parametrize(
    "out", [pytest.param(out, marks=[pytest.mark.slow] * (out in SLOW)) for out in COMMANDS]
)
def test_an_output_of_the_release_or_of_today_is_replaced_unless_it_was_changed(out):
    for _writer in "the release", "today's code":
        assert_each_change_is_kept(out)
        run_again(out)
    assert out == "data/stamp" or any(
        '"files"' in path.read_text() for path in Path(out).glob("*.json")
    )


@pytest.mark.parametrize("writer", ["the release", "today's code"])
def test_a_dumped_image_that_was_retouched_stays(writer):
    if writer != "the release":
        run_again("dumps/folder")
    render("007").resize((40, 16)).save("dumps/folder/test/00000003.png")
    assert_kept("dump data/records --to folder --out dumps/folder", "has changed since")


def test_a_released_dump_is_replaced_by_one_of_other_records():
    succeeds("convert images.zip --out others -S convert.limit=40")
    succeeds("dump others --to folder --out dumps/folder")
    assert len(read_csv("dumps/folder/labels.csv")) == 40


def test_a_database_that_was_only_opened_is_replaced_but_not_one_with_a_changed_value():
    plyvel = pytest.importorskip("plyvel")
    run_again("dumps/leveldb")
    plyvel.DB("dumps/leveldb/val-leveldb").close()
    run_again("dumps/leveldb")
    with plyvel.DB("dumps/leveldb/val-leveldb") as database:
        database.put(b"00000000", b"mine")
    assert_kept("dump glyphs --to leveldb --out dumps/leveldb", "holds val-leveldb/")


@pytest.mark.slow
def test_digits_are_replaced_unless_their_files_are_not_listed():
    succeeds("prepare --out digits")
    shutil.copytree("digits", "unlisted")
    succeeds(f"prepare --out digits {CAPTCHAS}")
    assert not list(Path("digits").glob("*ubyte"))
    write(
        "unlisted/prepared.json",
        json.dumps({"format_version": 1, "count": 5000, "params": {"dataset": "mnist-5k"}}),
    )
    assert_kept(f"prepare --out unlisted {CAPTCHAS}", "unlisted is left alone")


@pytest.mark.parametrize(
    ("commit", "out"),
    [
        *((FIRST, out) for out in ("data/records", "models/keras", "report")),
        *((EARLY, out) for out in COMMANDS if out != "data/stamp"),
    ],
)
def test_an_early_folder_without_a_list_of_its_files_is_left_alone(written_by, commit, out):
    shutil.copytree(written_by(commit) / out, "early")
    assert_kept(f"{COMMANDS[out]} --out early", "early is left alone")


@pytest.mark.parametrize("commit", [FIRST, EARLY])
def test_an_early_stamp_is_replaced(written_by, commit):
    shutil.rmtree(out := "data/stamp")
    before = snapshot(shutil.copytree(written_by(commit) / out, out))
    run_again(out)
    assert snapshot(out) != before


@pytest.mark.parametrize("out", COMMANDS)
def test_a_file_that_is_only_named_like_the_description_stays(out):
    for path in Path(out).glob("*.json"):
        write(Path("mine", path.name), '{"format_version": 1, "a.png": "007"}')
    assert_kept(f"{COMMANDS[out]} --out mine", "which this command did not write")


def test_a_label_file_named_like_the_manifest_stays():
    image_folder("images", ["1.png", "2.png"])
    write("labels/dataset.json", '{"1.png": "ab", "2.png": "cd"}')
    line = "convert labels/dataset.json -S convert.images=images --out labels"
    assert_kept(line, "labels/dataset.json is an input")


@pytest.mark.parametrize(
    "line",
    [
        "prepare --out raw -S prepare.dataset=mnist -S prepare.source=raw",
        "convert data/records/val-00000.tfrecord --out data/records",
        "convert images.zip --out data/records -S convert.keys=data/records/skipped.csv",
        "convert images.zip --out data/records -S convert.corrections=data/records/duplicates.csv",
        "train data/records --out models/keras -S train.start_from=models/keras",
        "train data/records --out data",
        "evaluate models/model.onnx --out models",
        "evaluate models/model.onnx --out data/records",
        "dump data/records --to folder --out data/records",
        "stamp --out data/stamp -S convert.keys=data/stamp/inputs.json",
    ],
)
def test_an_output_that_holds_an_input_is_refused(line):
    assert_kept(line, "is an input, and would be lost")


def test_the_python_api_keeps_files_too():
    import glyphline as api

    write("data/records/mine.tfrecord", "mine")
    rows = iter([(render("1"), "1")])
    with pytest.raises(api.GlyphlineError, match=r"holds mine\.tfrecord"):
        api.convert(rows, "data/records")
    assert next(rows)  # a generator can still be used


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("export models/keras --out", "theirs.onnx"),
        ("register models/model.onnx --out", "labels.json"),
        ("register models/model.onnx --out", "report/evaluation.json"),
        ("register models/model.onnx --out", "models/keras/model.json"),
    ],
)
def test_a_file_named_by_out_stays_unless_the_command_wrote_it(line, name):
    if not Path(name).exists():
        write(name, '{"a.png": "007"}')
    assert_kept(f"{line} {name}", f"{name} would be replaced")


@pytest.mark.slow
@in_an_early_project
def test_a_released_or_empty_file_is_replaced():
    before = Path("models/model.onnx").read_bytes()
    for name in "models/registered.json", write("empty.json", ""):
        succeeds(f"register models/model.onnx --out {name}")
        assert "already" in read_json(name)["promotion"]["reason"]
    succeeds("export models/keras --out models/model.onnx")
    assert Path("models/model.onnx").read_bytes() != before


def test_what_is_left_of_a_report_without_its_description_stays():
    for path in Path("report").iterdir():
        if path.name not in ("report.html", "suspects.csv", "accuracy-by-coverage.png"):
            path.unlink()
    assert_kept("evaluate models/model.onnx", "holds accuracy-by-coverage.png")


def annotate(path):
    model = onnx.load(path)
    model.doc_string = "mine"
    onnx.save(model, path)


def quantise(path):
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(path, path)


@pytest.mark.slow
@in_an_early_project
def test_a_model_made_from_an_exported_one_stays():
    succeeds("info models:/glyphline/1")  # the store finds that it has moved
    for _writer in "the release", "today's code":
        for change in annotate, quantise:
            change(shutil.copy("models/model.onnx", "mine.onnx"))
            assert_kept("export models/keras --out mine.onnx", "mine.onnx would be replaced")
        succeeds("export models/keras")
    model = onnx.load("models/model.onnx")
    model.graph.node[0].name = "mine"
    onnx.save(model, "mine.onnx")
    assert_kept("export models/keras --out mine.onnx", "mine.onnx would be replaced")


@in_an_early_project
def test_a_model_with_edited_weights_and_no_checksum_stays():
    succeeds("info models:/glyphline/1")
    for _writer in "the release", "today's code":
        model = onnx.load("models/model.onnx")
        del model.metadata_props[1:]  # the checksum, as the manual says
        weights = max(model.graph.initializer, key=lambda tensor: len(tensor.raw_data))
        weights.raw_data = bytes(4) + weights.raw_data[4:]
        onnx.save(model, "mine.onnx")
        assert_kept("export models/keras --out mine.onnx", "mine.onnx would be replaced")
        succeeds("export models/keras")


def test_a_link_into_dvcs_cache_is_not_written_through():
    cached = Path("models/model.onnx").rename("e92c60")
    Path("models/model.onnx").symlink_to(cached.resolve())
    assert_kept("export models/keras", "is a link to")


@pytest.mark.slow
def test_metrics_that_git_put_there_are_replaced():
    ours = read_json("report/metrics.json")
    write("clone/metrics.json", json.dumps(ours | {"accuracy": 0.25}))
    succeeds("evaluate models/model.onnx --out clone")
    assert read_json("clone/metrics.json")["accuracy"] == ours["accuracy"]
    write("theirs/metrics.json", '{"accuracy": 0.25}')
    assert_kept("evaluate models/model.onnx --out theirs", "holds metrics.json")


def test_send_passes_over_a_file_that_is_no_log():
    shutil.rmtree("mlflow-unsent")
    mine = write("mlflow-unsent/mine.json", '{"a": 1}')
    succeeds("send")
    assert read_json(mine) == {"a": 1}
