import re
import shutil
from pathlib import Path

import pytest
from support import read_csv, read_json, refused, render, succeeds, write, write_rows

from glyphline.images.samples import glyphs_of
from glyphline.pipeline.evaluate.page import Shown, render_page
from glyphline.pipeline.evaluate.suspects import Suspect
from glyphline.reading.onnx_model import OnnxModel
from glyphline.records.manifest import Manifest
from glyphline.records.shards import read_records
from glyphline.report.boxes import MadeBoxes
from glyphline.report.evaluation import Evaluation

HOSTILE = ["<script>document.title='x'</script>", '"><img src=//a.invalid>', "{{7*7}}", "=1+1"]
CHINESE = [chr(0x4E00 + number) for number in range(119)]

pytestmark = pytest.mark.usefixtures("empty_store")


def evaluated(project, samples):
    """The report on test images that show one text, and are labelled with another."""
    rows = []
    for number, (shown, label) in enumerate([*samples, ("1", "1")]):
        render(shown, 9000 + number).save(name := f"=<b>{number}&.png")
        split = "test" if number < len(samples) else "train"
        rows.append({"image": name, "text": label, "split": split})
    write_rows("labels.csv", rows)
    succeeds("convert labels.csv --out records -S convert.height=16")
    succeeds("evaluate {} --records records", project / "model.onnx")
    return Path("report/report.html").resolve()


@pytest.mark.slow
def test_the_page_gives_the_scores_and_marks_the_differences(project, page):
    samples = [("12", "12"), ("345", "345"), ("1207", "1307"), ("457", "45"), ("10", "100")]
    page.goto(evaluated(project, samples).as_uri())
    assert page.inner_text("#accuracy b") == "40.0%"
    assert "95% interval 11.8% to 76.9%" in page.inner_text("#accuracy")
    assert f"{read_json('report/metrics.json')['cer']:.2%}" in page.inner_text(".figures")
    marks = {
        card.locator(".label").inner_text(): card.locator("mark").all_inner_texts()
        for card in page.locator("#errors figure").all()
    }
    assert marks == {"1307": ["3", "2"], "45": ["", "7"], "100": ["0", ""]}
    lengths = [row.split()[:3] for row in page.locator("#lengths tr").all_inner_texts()[1:]]
    assert lengths == [["2", "2", "50.0%"], ["3", "2", "50.0%"], ["4", "1", "0.0%"]]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


@pytest.mark.slow
def test_labels_and_names_stay_text_and_nothing_is_fetched(project, page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(url := evaluated(project, [("12", label) for label in HOSTILE]).as_uri())
    assert sorted(page.locator("#errors .label").all_inner_texts()) == sorted(HOSTILE)
    assert "=<b>0&.png" in page.locator("#errors .key").all_inner_texts()
    assert page.locator("script, figcaption b").count() == 0
    assert [one for one in requests if not one.startswith("data:")] == [url]
    cells = [cell for row in read_csv("report/suspects.csv") for cell in row.values()]
    assert {"'=1+1", "'=<b>0&.png"} <= set(cells)
    assert not any(re.match("[=+@-]", cell) for cell in cells)


@pytest.mark.slow
def test_a_large_alphabet_and_long_lines_keep_the_page_small_and_narrow(project, page):
    samples = [("12"[at % 2], symbol) for at, symbol in enumerate(CHINESE * 2)]
    path = evaluated(project, [*samples, ("1234570" * 9, "汉" * 200)])
    assert path.stat().st_size < 400_000
    assert Path("report/suspects.csv").read_bytes().startswith(b"\xef\xbb\xbfkey,")
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(path.as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.locator(".matrix tr").count() <= 13
    assert page.locator("#errors figure").count() == 24


@pytest.mark.slow
def test_a_report_is_replaced_by_the_same_page_but_other_files_are_not(project):
    line = f"evaluate {shutil.copy(project / 'model.onnx', '.')} --records {project}/records --out"
    shutil.copytree(project / "keras", "keras")
    write("site/report.html", "mine")
    assert "holds report.html" in refused(f"{line} site")
    shutil.copytree(project / "report", "report")
    write("report/.~lock.suspects.csv#", "")  # the suspects are open in a spreadsheet
    Path("report/report.html").unlink()
    succeeds(f"{line} report")
    assert Path("report/report.html").read_bytes() == (project / "report/report.html").read_bytes()
    write("report/suspects copy.csv", "mine")
    assert "holds suspects copy.csv" in refused(f"{line} report")


@pytest.mark.parametrize("name", ["accuracy-by-coverage.png", "report.html", "suspects.csv"])
def test_a_reports_file_is_left_alone_without_the_list_that_names_it(project, name):
    write(f"report/{name}", content := (project / "report" / name).read_bytes())
    line = "evaluate {} --records {}"
    assert f"holds {name}" in refused(line, project / "model.onnx", project / "records")
    assert Path("report", name).read_bytes() == content


@pytest.mark.slow
def test_captchas_that_share_a_misread_glyph_are_one_finding(project, page):
    for number, text in enumerate("013457" * 2):
        for split in "train", "val", "test":
            shown = "7" if (split, number) == ("test", 1) else text
            render(shown, number + 100 * len(split) + ord(split[1])).save(
                write(f"glyphs/{split}/{text}_{number}.png", b"")
            )
    counts = " ".join(f"-S convert.compose.{split}_count=80" for split in ("train", "val", "test"))
    succeeds(f"convert glyphs --out records -S convert.compose.enabled=true {counts}")
    records, info = Path("records"), OnnxModel(project / "model.onnx").info
    manifest = Manifest.load(records)
    shards = {"test": manifest.checked_shards(records, "test")}
    suspects = []
    for record in read_records(shards["test"]):
        seen = zip(glyphs_of(record.key), record.text, strict=True)
        reading = "".join("7" if glyph == "test/1_1.png" else symbol for glyph, symbol in seen)
        suspects.append(
            Suspect(record.key, record.text, reading, 9.0 * (reading != record.text), "test")
        )
    misread, dirty = (
        sum(each.score > 0 for each in suspects),
        {"git_commit": "abc", "git_dirty": True},
    )
    model, evaluation = OnnxModel(project / "model.onnx"), Evaluation.load(project / "report")
    model.info = info.model_copy(update=dirty)
    shown = Shown(suspects, [], MadeBoxes(project, manifest, {}), evaluation.calibration)
    write("page.html", render_page(model, manifest, shards, evaluation, shown))
    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(color_scheme="dark")
    page.goto(Path("page.html").resolve().as_uri())
    assert f"test/1_1.png is misread in {misread} of the {misread}" in page.inner_text("#findings")
    for section in "#errors", "#suspects":
        expected = [f"glyph test/1_1.png, in {misread} such captchas"]
        assert page.locator(f"{section} .glyph").all_inner_texts() == expected
    assert int(page.locator("#confusions td").nth(2).inner_text()) <= 3 < misread
    assert "the glyph's own key" in page.inner_text("#suspects")
    assert "abc, with uncommitted changes" in page.inner_text("body")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 23, 28)"
