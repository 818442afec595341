import itertools
import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import load_pixels, probability, read_json, refused, render, succeeds, write

from glyphline import GlyphlineError, Reader
from glyphline.reading.onnx_model import OnnxModel

IMAGE = render("100", seed=9999)


def likeliest(model, texts):
    network = OnnxModel(model)
    log_probs = network.log_probs(load_pixels(IMAGE, 16, 1))
    return max(texts, key=lambda text: probability(network.alphabet, text, log_probs))


def all_texts(*lengths):
    return ["".join(t) for n in lengths for t in itertools.product("0123457", repeat=n)]


@pytest.mark.parametrize("pattern", [r"\d{3}", "[2-7]{3}", "7.?", "(57|43)[12]", "(?i)x|5+"])
def test_a_pattern_gives_the_likeliest_text_that_matches(model, pattern):
    matching = [text for text in all_texts(1, 2, 3, 4) if re.fullmatch(pattern, text)]
    reading = Reader(model, pattern=pattern).read(IMAGE)
    assert (reading.text, reading.fits) == (likeliest(model, matching), True)


@pytest.mark.parametrize("length", [2, 3, 4])
def test_a_length_gives_the_likeliest_text_that_long(model, length):
    assert Reader(model, length=length).read(IMAGE).text == likeliest(model, all_texts(length))


def test_a_word_is_found_although_no_free_search_lists_it(model):
    words = ["5757", "4343", "2222"]
    free = Reader(model, top=100).read(IMAGE)
    assert not {one.text for one in free.alternatives} & set(words)
    forced = Reader(model, words=words, top=5).read(IMAGE)
    assert forced.text == likeliest(model, words)
    assert sorted(one.text for one in forced.alternatives) == sorted(words)
    assert forced.confidence < 0.01


def test_a_format_that_the_reading_fits_anyway_changes_nothing(model):
    assert Reader(model, length=3).read(IMAGE) == Reader(model).read(IMAGE)


def test_formats_given_together_all_apply(model):
    reader = Reader(model, pattern="1.*", length=2, words=["100", "17", "00"])
    assert reader.read(IMAGE).text == "17"
    with pytest.raises(GlyphlineError, match="No text fits all"):
        Reader(model, pattern="1", length=2)


def test_the_result_says_when_nothing_fits(model):
    IMAGE.save("a.png")
    row = json.loads(succeeds("predict model.onnx a.png --length 40 --json").stdout)
    assert (row["text"], row["confidence"], row["fits"], row["doubtful"]) == ("", 0, False, True)
    assert succeeds("predict model.onnx a.png --length 40").stdout.endswith("\tno fit\n")


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("[A-Z]{2}[0-9]{4}", "can never match: the alphabet is '0123457'"),
        ("[0-9", "not a regular expression"),
        (r"(\d)\1", r"because of '\1'"),
        (r"\d{99999}", "too large"),
    ],
)
def test_a_pattern_that_cannot_be_used_is_refused(model, images, pattern, cause):
    assert cause in refused("predict model.onnx new --pattern {}", pattern)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_word_list_reads_as_spreadsheets_save_it(model, images, encoding):
    write("words.csv", '007\r\n\r\n"100" \r\n99\r\n', encoding)
    result = succeeds("predict model.onnx new/007.png new/100.png --words words.csv")
    assert [line.split("\t")[1] for line in result.stdout.splitlines()] == ["007", "100"]
    assert "1 word(s) can never be read, as in '99'" in result.stderr


@pytest.mark.parametrize(("content", "cause"), [("\n", "is empty"), ("ab\n", "has no 'a'")])
def test_a_word_list_without_a_usable_word_is_refused(model, images, content, cause):
    assert cause in refused("predict model.onnx new --words {}", write("words.txt", content))


@pytest.mark.slow
def test_a_stored_pattern_is_the_default_of_predict_and_evaluate(project, empty_store):
    line, folders = "export {} --records {} --out m.onnx", (project / "keras", project / "records")
    result = succeeds(f"{line} --pattern '...'", *folders)
    assert "validation labels do not fit the pattern" in result.stderr
    image = render("1111", seed=9999)
    assert len(Reader("m.onnx").read(image).text) == 3
    assert Reader("m.onnx", pattern="").read(image).text == "1111"
    assert Reader("m.onnx", length=4).read(image).text == "1111"

    assert "pattern, ..." in succeeds("evaluate m.onnx --records {}", folders[1]).stdout
    rows = [json.loads(row) for row in Path("report/readings.jsonl").read_text().splitlines()]
    assert {len(row["reading"]) for row in rows} == {3}
    assert read_json("report/metrics.json")["accuracy"] < 0.5

    assert "can never match" in refused(f"{line} -S export.pattern=A", *folders)
    assert "No validation label fits" in refused(f"{line} --pattern '.{{{{9}}}}'", *folders)


def test_an_image_of_one_frame_can_be_searched(model):
    sliver = Image.fromarray(np.full((16, 1), 235, np.uint8))
    assert len(Reader(model, length=1, multi_view=True).read(sliver).text) == 1


def test_a_second_look_makes_up_no_fit_for_a_narrow_image(model):
    reading = Reader(model, pattern="[01]{2}.+").read(render(""))
    assert (reading.text, reading.fits) == ("", False)
