import re
from functools import reduce
from pathlib import Path
from pkgutil import resolve_name

import pytest
from imports import ROOT
from support import RELEASED, refused, succeeds

from glyphline.cli.params import SECTIONS, keys_of, load_settings, read_params_file

ALL_KEYS = {key for name, home in SECTIONS.items() for key in keys_of(resolve_name(home), name)}


def load(section, content=None, *overrides):
    file = None
    if content is not None:
        file = Path("p.yaml")
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_settings(resolve_name(SECTIONS[section]), section, file, list(overrides))


def test_an_override_beats_the_file_which_beats_the_default():
    settings = load("train", "train: {steps: 7, seed: 3}", "train.steps=9")
    assert (settings.steps, settings.seed, settings.weight_decay) == (9, 3, 0.1)


def test_a_params_file_in_the_folder_is_not_picked_up():
    Path("params.yaml").write_text("prepare: {dataset: nonsense}")
    assert "mnist-5k" in succeeds("prepare").stdout


@pytest.mark.parametrize("typed", ["0123456789", "07", "1e5", "no", "true", "0x1F", "1_0", "="])
def test_text_stays_as_typed(typed):
    assert load("convert", f"convert:\n  alphabet: {typed}").alphabet == typed
    assert load("convert", None, f"convert.alphabet={typed}").alphabet == typed
    assert load("convert", None, f"convert.alphabet='{typed}'").alphabet == typed


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbftrain:\r\n  learning_rate: 0.001\r\n",
        "train:\n  learning_rate: 0.001\n".encode("utf-16"),
        "train:\n    learning_rate: 1e-3  # slower\nexport:\nconvert:\n  compose:\n",
        "train.learning_rate: '0.001'",
        "train:\n\tlearning_rate:\t0,001",
        "train:\n\xa0\xa0learning_rate:\xa0\u201c0.1%\u201d # pasted",
        "# Zähler\ntrain:\n  learning_rate: 0.001".encode("cp1252"),
    ],
)
def test_files_as_people_save_them(content):
    assert load("train", content).learning_rate == 0.001


def test_a_choice_may_be_capitalised():
    assert load("convert", "convert: {label_case: Lower}").label_case == "lower"
    assert load("train", "train: {size: Large}").size == "large"


def test_null_asks_for_the_default():
    assert load("train", "train: {steps: 7}", "train.steps=null") == load("train")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.stpes=5", "Unknown parameter train.stpes. Did you mean train.steps?"),
        ("trian.seed=5", "Did you mean train.seed?"),
        ("steps=5", "Did you mean train.steps?"),
        ("convert.rotation=5", "Did you mean convert.compose.rotation?"),
        ("convert.compose=true", "is a group. Set a key in it, such as convert.compose.enabled"),
        ("train.steps", "has no value"),
        ("train.steps=many", "train.steps=many: should be a valid integer."),
        ("train.steps=0", "train.steps=0: should be greater than or equal to 1."),
        ("train.learning_rate=nan", "should be a finite number"),
        ("train.frame_width=3", "must be 1, 2, 4 or 8"),
    ],
)
def test_a_bad_override_is_explained(override, message):
    assert message in refused(f"train records -S {override}")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"train:\n  step: 5", "train.step in p.yaml. Did you mean train.steps?"),
        (b"trian:\n  steps: 5", "Did you mean train.steps?"),
        (b"train:\nsteps: 5", "Did you mean train.steps?"),
        (b"train:\n  steps: 5\n seed: 1", "p.yaml, line 3"),
        (b"train:\n  steps: 5\n  steps: 6", 'line 3: found duplicate key "steps"'),
        (b"- train", "holds no sections"),
        (b"train:\n  experiment: z\1", "control character"),
        (b"train:\n  learning_rate: 1,000", "should be a valid number"),
        (b"format_version: 2", "Upgrade glyphline"),
    ],
)
def test_a_bad_file_is_explained(content, message):
    Path("p.yaml").write_bytes(content)
    assert message in refused("train records --params p.yaml")


def test_a_missing_file_is_named():
    assert "gone.yaml: No such file" in refused("prepare --params gone.yaml")


def test_another_stages_parameter_is_said_to_have_no_effect():
    assert "train.steps has no effect on prepare" in succeeds("prepare -S train.steps=5").stderr


def test_params_yaml_lists_every_key_so_that_dvc_exp_run_can_set_it():
    assert set(read_params_file(ROOT / "params.yaml")) == ALL_KEYS


def test_params_yaml_differs_from_the_defaults_only_in_source_composing_and_experiments():
    for section in SECTIONS:
        changed = ["convert.source=data/raw", "convert.compose.enabled=true"]
        changed += ["convert.compose.train_count=15000", "register.promote_experiments=false"]
        expected = load(section, None, *(each for each in changed if each.startswith(section)))
        assert load(section, (ROOT / "params.yaml").read_bytes()) == expected


def test_init_starts_from_the_same_params_yaml():
    template = ROOT / "src/glyphline/project/params.yaml"
    assert template.read_bytes() == (ROOT / "params.yaml").read_bytes()


def test_the_manual_gives_every_key_with_its_default():
    manual = (ROOT / "docs/parameters.md").read_text(encoding="utf-8")
    stated = dict(re.findall(r"^\| `([\w.]+)` \| (.*?) \|", manual, re.MULTILINE))
    assert set(stated) == ALL_KEYS
    for key, cell in stated.items():
        section, *names = key.split(".")
        if value := re.fullmatch(r"`([^`]+)`|([\d.]+)", cell):
            assert load(section, None, f"{key}={value[1] or value[2]}") == load(section), key
        else:  # words, such as "chosen", stand for null
            assert reduce(getattr, names, load(section)) is None, key


@pytest.mark.parametrize("section", SECTIONS)
def test_every_released_parameter_is_known_and_has_its_default(section):
    """The release's own `params.yaml`, which its tests held equal to its defaults."""
    then = (RELEASED / "390598e/checkout-params.yaml").read_bytes()
    changed = {
        "convert": ["convert.source=data/raw", "convert.compose.enabled=true"],
        "train": ["train.flat_start=100"],  # which null now stands for, in a training from scratch
    }
    assert load(section, then) == load(section, None, *changed.get(section, []))
