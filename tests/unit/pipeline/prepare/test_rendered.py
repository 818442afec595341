import re
from pathlib import Path

import pytest
from support import labels_in, refused, snapshot, succeeds

RENDERED = "prepare -S prepare.dataset=rendered -S prepare.rendered.count=30"


def test_rendered_lines_convert_with_labels_that_no_file_name_could_hold():
    succeeds(f"{RENDERED} --out raw -S 'prepare.rendered.pattern==[a/Ж] 0[0-9]'")
    succeeds("convert raw --out records")
    labels = labels_in("records")
    assert len(labels) == 30
    assert all(re.fullmatch("=[a/Ж] 0[0-9]", text) for text in labels.values())


@pytest.mark.parametrize("letters", ["[Б-Ж]", r"[\u0411-\u0416]"])
def test_a_range_in_another_script_gives_all_of_its_letters(letters):
    succeeds(f"{RENDERED} --out raw -S 'prepare.rendered.pattern={letters}{{{{5}}}}'")
    succeeds("convert raw --out records")
    assert sorted(set("".join(labels_in("records").values()))) == list(
        map(chr, range(0x411, 0x417))
    )


def test_settings_of_another_data_set_are_pointed_out():
    said = succeeds(f"{RENDERED} -S prepare.captcha.count=5").stderr
    assert "prepare.captcha has no effect without prepare.dataset=captcha" in said
    assert "prepare.rendered has" not in said


def test_the_seed_decides_the_files_and_a_second_run_replaces_the_first():
    succeeds(f"{RENDERED} --out a")
    succeeds(f"{RENDERED} --out b -S prepare.rendered.seed=1")
    assert snapshot("a") != snapshot("b")
    succeeds(f"{RENDERED} --out b")
    assert snapshot("a") == snapshot("b")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("alphabet=12皖", "No font has '皖'"),
        ("styles=segments,drum -S prepare.rendered.alphabet=AB", "cannot show such texts"),
        ("styles=gothic", "prepare.rendered.styles"),
        ("pattern=[a-z]+ -S prepare.rendered.alphabet=01", "can never match"),
        ("pattern=a{{99}}", "no text of up to 64"),
        ("fonts=gone", "no font or folder"),
    ],
)
def test_what_cannot_be_drawn_is_refused(setting, message):
    assert message in refused(f"{RENDERED} --out raw -S prepare.rendered.{setting}")
    assert not Path("raw").exists()
