"""Whole photographs in the labelling page, in a real browser."""

from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect
from streets import COLUMNS, SIZE, Plate, jpeg, plates, street, write_typed
from support import read_csv, started, succeeds, write

import glyphline

pytestmark = pytest.mark.slow
expect.set_options(timeout=30_000)

MAIN, SECOND = Plate("40213"), Plate("77561", (100, 70))


@pytest.fixture(autouse=True)
def _at_a_projects_top():
    Path(".git").mkdir()


def on_screen(page, point, size=SIZE):
    frame = page.locator("#frame").bounding_box()
    return np.divide(point, size) * (frame["width"], frame["height"]) + (frame["x"], frame["y"])


def drag(page, start, end, size=SIZE):
    page.mouse.move(*on_screen(page, start, size))
    page.mouse.down()
    page.mouse.move(*on_screen(page, end, size), steps=3)
    page.mouse.up()


def save(page, done):
    page.wait_for_timeout(450)
    page.keyboard.press("Enter")
    expect(page.locator("#count")).to_contain_text(f"{done} of")


def rows():
    """Each with its text and its corners."""
    each = read_csv("photos/labels.csv")
    return [
        (r["text"], r.get("x1") and np.array([r[n] for n in COLUMNS[2:]], float).reshape(4, 2))
        for r in each
    ]


def test_typing_alone_takes_no_more_keys_and_writes_no_box(page):
    for at in range(3):
        write(f"photos/{at}.jpg", jpeg(street(MAIN, seed=at)))
    with started("label photos") as server:
        page.goto(server.address)
        expect(page.locator("#guess-title")).to_have_text("No suggestion")
        assert page.locator("#image").bounding_box()["width"] > 2 * SIZE[0]
        page.locator("#image").click(force=True)
        page.keyboard.type("1\n2\n3\n")
        expect(page.locator("#end-title")).to_have_text("All done")
    assert Path("photos/labels.csv").read_text().splitlines()[0] == "image,text,label_source"
    assert rows() == [("1", None), ("2", None), ("3", None)]


def test_a_box_is_drawn_while_zoomed_and_corrected_later(page):
    write("photos/a.jpg", jpeg(street(MAIN)))
    with started("label photos") as server:
        page.goto(server.address)
        expect(page.locator("#name")).to_have_text("a.jpg")
        before = on_screen(page, MAIN.centre), page.locator("#frame").bounding_box()["width"]
        page.mouse.move(*before[0])
        for _ in range(3):
            page.mouse.wheel(0, -100)
        page.wait_for_function(f"document.getElementById('frame').offsetWidth > {2.5 * before[1]}")
        np.testing.assert_allclose(on_screen(page, MAIN.centre), before[0], atol=8)
        drag(page, MAIN.corners[2], MAIN.corners[0])
        expect(page.locator("#text")).to_have_value(MAIN.text)  # read in the new box
        save(page, 1)
        np.testing.assert_allclose(rows()[0][1], MAIN.corners, atol=1)

        page.reload()
        expect(page.locator("#end-title")).to_have_text("All done")
        page.keyboard.press("ArrowUp")
        expect(page.locator("#overlay .own")).to_be_visible()
        drag(page, MAIN.corners[1], MAIN.corners[1] + (20, -10))
        expect(page.locator("#note")).to_contain_text("not saved")
        page.keyboard.press("Enter")
        expect(page.locator("#end")).to_be_visible()
    np.testing.assert_allclose(
        rows()[0][1] - MAIN.corners, [(0, 0), (20, -10), (0, 0), (0, 0)], atol=1
    )


def test_a_box_in_a_turned_view_starts_at_the_first_character(page):
    plate = MAIN._replace(degrees=-90)
    write("photos/a.jpg", jpeg(street(plate)))
    with started("label photos") as server:
        page.goto(server.address)
        expect(page.locator("#name")).to_have_text("a.jpg")
        page.keyboard.press("Alt+r")
        expect(page.locator("#overlay")).to_have_attribute("viewBox", "0 0 320 480")
        drag(page, *((SIZE[1] - y, x) for x, y in plate.corners[::2]), SIZE[::-1])
        expect(page.locator("#text")).to_have_value(plate.text)
        save(page, 1)
    np.testing.assert_allclose(rows()[0][1], plate.corners, atol=1)
    pixels = glyphline.convert("photos", "records")["a.jpg"].pixels
    assert pixels.shape[1] > 3 * len(pixels)


def test_a_photograph_has_several_texts_or_none(page):
    for name in "ab":
        write(f"photos/{name}.jpg", jpeg(street(MAIN, SECOND, seed=ord(name))))
    with started("label photos") as server:
        page.goto(server.address)
        expect(page.locator("#name")).to_contain_text(".jpg")
        page.keyboard.type(MAIN.text)
        page.keyboard.press("Alt+n")
        expect(page.locator("#texts button")).to_have_text([MAIN.text, "Text 2"])
        page.keyboard.type(SECOND.text)
        drag(page, *SECOND.corners[::2])
        save(page, 1)
        page.wait_for_timeout(450)
        page.keyboard.press("Alt+x")
        expect(page.locator("#end-title")).to_have_text("All done")
        assert [text for text, _ in rows()] == [MAIN.text, SECOND.text, ""]
        assert (rows()[0][1], read_csv("photos/labels.csv")[2]["label_source"]) == (None, "no_text")
        np.testing.assert_allclose(rows()[1][1], SECOND.corners, atol=1)

        page.locator("#recent button", has_text=SECOND.text).click()
        expect(page.locator("#text")).to_have_value(MAIN.text)
        page.keyboard.press("Backspace")
        page.wait_for_timeout(450)
        page.keyboard.press("Enter")
        expect(page.locator("#note")).to_have_text("saved, no text")
    assert [text for text, _ in rows()] == [SECOND.text, ""]
    np.testing.assert_allclose(rows()[0][1], SECOND.corners, atol=1)


def test_boxes_are_asked_for_texts_that_are_typed_already(page):
    shown = plates(3, 0, max_degrees=0)
    Path(write_typed("photos", shown), "labels.csv").rename("photos/readings.csv")
    with started("label photos --boxes") as server:
        page.goto(server.address)
        expect(page.locator("#count")).to_have_text("0 of 3 done")
        plate = shown[at := int(page.text_content("#name:has-text('.jpg')")[:-4])]
        expect(page.locator("#text")).to_have_value(plate.text)
        page.keyboard.press("Enter")
        expect(page.locator("#error")).to_contain_text("Drag a box")
        drag(page, *plate.corners[::2])
        save(page, 1)
    saved = read_csv("photos/readings.csv")
    assert [row["text"] for row in saved] == [each.text for each in shown]
    assert [bool(row.get("x1")) for row in saved] == [each == at for each in range(3)]
    assert "whole photographs" in succeeds("convert photos --out records").stderr
