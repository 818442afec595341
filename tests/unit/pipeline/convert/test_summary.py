import numpy as np
import pytest
from PIL import Image
from support import image_folder, labels_in, read_csv, read_json, succeeds, write


def summary_of(texts, options=""):
    names = [f"{number}.png" for number in range(len(texts))]
    image_folder("set", names)
    write("set/labels.tsv", "".join(f"{n}\t{t}\n" for n, t in zip(names, texts, strict=True)))
    return succeeds(
        f"convert set --out out -S convert.val_fraction=0 -S convert.test_fraction=0 {options}"
    ).stdout


def test_the_summary_counts_lengths_and_rare_characters():
    shown = summary_of(["ab"] * 20 + ["abq"])
    assert "Source images: 21, 72 wide, 32 high." in shown
    assert "Label lengths: 2 (20), 3 (1)." in shown
    assert "Rare characters: 'q' (1)." in shown
    assert "Suggestion" not in shown
    assert read_json("out/dataset.json")["summary"]["symbols"] == {"a": 21, "b": 21, "q": 1}


def test_duplicates_are_found_by_pixels_and_conflicts_come_first():
    image_folder("set", ["ab.png", "=c.png", "ef.png"])
    Image.open("set/ab.png").convert("RGB").save("set/ab_2.bmp")
    Image.open("set/=c.png").save("set/cd.png")
    shown = succeeds("convert set --out out").stdout
    assert "Duplicate images: 2. With conflicting labels: 1." in shown
    assert "=c.png is '=c' but cd.png is 'cd'" in shown
    rows = [(row["key"], row["group"], row["conflict"]) for row in read_csv("out/duplicates.csv")]
    assert rows == [
        ("'=c.png", "'=c.png", "yes"),
        ("cd.png", "'=c.png", "yes"),
        ("ab.png", "ab.png", "no"),
        ("ab_2.bmp", "ab.png", "no"),
    ]


@pytest.mark.parametrize(
    ("texts", "option", "result"),
    [
        (["a b", "字\u3000c"], "convert.drop_spaces=true", {"ab", "字c"}),
        (["ab", "ba", "Ab"], "convert.label_case=lower", {"ab", "ba"}),
        (["AB", "BA", "Ab"], "convert.label_case=upper", {"AB", "BA"}),
    ],
)
def test_an_option_is_suggested_until_it_is_taken(texts, option, result):
    assert option in summary_of(texts)
    assert "Suggestion" not in summary_of(texts, f"-S {option}")
    assert set(labels_in("out").values()) == result


def test_a_character_that_training_never_sees_is_pointed_out():
    image_folder("set", ["train/ab.png", "val/ax.png", "test/ay.png"])
    assert "No training label has 'x', 'y'" in succeeds("convert set").stdout


def test_the_contact_sheet_shows_the_images_and_their_labels():
    def sheet(colour, text):
        Image.new("RGB", (64, 32), colour).save("a.png")
        write("labels.tsv", f"a.png\t{text}")
        succeeds("convert labels.tsv --out out -S convert.color=true")
        return np.asarray(Image.open("out/samples.png"))

    red = sheet((255, 0, 0), "a")
    assert (red == (255, 0, 0)).all(axis=-1).sum() > 64 * 32
    assert not np.array_equal(red, sheet((255, 0, 0), "汉$\U0010fffd" * 80))
