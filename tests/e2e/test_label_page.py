"""`glyphline label` as a process, in a real browser."""

import os
import pty
import shutil
import signal
import subprocess
from pathlib import Path
from urllib.parse import quote

import pytest
from playwright.sync_api import expect
from support import (
    BIN,
    ask,
    codes,
    drawn,
    free_port,
    labels_in,
    photographs,
    read_csv,
    refused,
    render,
    started,
    succeeds,
    write,
    write_rows,
)

pytestmark = pytest.mark.slow
expect.set_options(timeout=30_000)


def saved(file="photos/labels.csv", key="image"):
    return {row[key]: (row["text"], row["label_source"]) for row in read_csv(file)}


def shown(page):
    page.wait_for_selector("#one:visible")
    return page.text_content("#name")


def look(page):
    """For as long as a person takes to see what has appeared."""
    page.wait_for_timeout(450)


def press(page, key, text=""):
    """Returns the name of the image that it was meant for, once the page has left it."""
    name = shown(page)
    if not text:
        look(page)
    page.keyboard.type(text)
    page.keyboard.press(key)
    expect(page.locator("#name:visible", has_text=name)).to_have_count(0)
    return name


def test_labelling_across_a_kill_with_corrections(page):
    photos, line = photographs("photos", codes(24)), f"label photos --port {free_port()}"
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    with started(line) as server:
        page.goto(server.address)
        first = press(page, "Enter", "007")
        assert saved() == {first: ("007", "typed")}
        skipped = press(page, "ArrowDown")
        expect(page.locator("#text")).to_have_value(photos[shown(page)])
        accepted = press(page, "Enter")
        unreadable = press(page, "Alt+u")
        server.send_signal(signal.SIGKILL)
        server.wait()
        waiting = shown(page)
        page.keyboard.type(photos[waiting])
        page.keyboard.press("Enter")
        expect(page.locator("#error")).to_contain_text("does not answer")
        expect(page.locator("#text")).to_have_value(photos[waiting])
    with started(line):
        press(page, "Enter")
        page.reload()
        assert shown(page) == skipped
        expect(page.locator("#count")).to_have_text("4 of 24 done")
        for _ in range(4):
            press(page, "ArrowUp")
        expect(page.locator("#text")).to_have_value("007")
        assert press(page, "Enter", photos[first]) == first
        while page.is_hidden("#end"):
            name = shown(page)
            press(page, *(("ArrowDown",) if name in saved() else ("Enter", photos[name])))
        expect(page.locator("#end-title")).to_have_text("All done")
    assert saved()[accepted] == (photos[accepted], "accepted")
    assert saved()[unreadable] == ("###", "unreadable")
    assert all(url.startswith((server.url, "data:")) for url in asked)
    succeeds("convert photos --out records")
    assert labels_in("records") == {name: photos[name] for name in photos if name != unreadable}


def test_typing_ahead_of_a_slow_disk_loses_no_key_and_accepts_nothing_unseen(page):
    photographs("photos", codes(6))
    with started("label photos") as server:
        order = [item["name"] for item in server.ask("/api/waiting")[1]["items"]]
        held = []
        page.route("**/api/labels*", lambda route: held.append(route), times=1)
        page.goto(server.address)
        shown(page)
        page.keyboard.type("A1\n\n")
        page.keyboard.press("Alt+u")
        page.keyboard.type("C")
        assert shown(page) == order[0]
        while not held:
            page.wait_for_timeout(20)
        held[0].continue_()
        expect(page.locator("#name")).to_have_text(order[2])
        press(page, "Enter", "3")
    assert [saved()[name][0] for name in order[:3]] == ["A1", "###", "C3"]


def test_a_page_left_open_does_not_label_another_folder(page):
    port = free_port()
    for folder in "photos", "others":
        photographs(folder, codes(2))
    with started(f"label photos --port {port}") as server:
        page.goto(server.address)
        shown(page)
    with started(f"label others --port {port}"):
        page.keyboard.type("1\n")
        expect(page.locator("#error")).to_contain_text("another folder")
    assert not Path("others/labels.csv").exists()


def test_a_second_tab_cannot_replace_a_label_unawares(page):
    photographs("photos", codes(3))
    other = page.context.browser.new_page()
    with started("label photos") as server:
        page.goto(server.address)
        other.goto(server.address)
        shown(other)
        name = press(page, "Enter", "ONE")
        other.keyboard.type("TWO\n")
        expect(other.locator("#error")).to_contain_text("has saved “ONE”")
        assert saved()[name][0] == "ONE"
        press(other, "Enter")
        assert saved()[name][0] == "TWO"


def test_an_input_method_keeps_its_enter_and_text_stays_text(page):
    name = '<img src=x onerror="document.title=1">&#%?.png'
    drawn(f"photos/{name}", "12")
    with started(r"label photos --pattern '\d+'") as server:
        page.goto(server.address)
        assert shown(page) == name
        assert page.evaluate("document.getElementById('image').naturalWidth") == 52
        browser = page.context.new_cdp_session(page)
        browser.send(
            "Input.imeSetComposition", {"text": "wan", "selectionStart": 3, "selectionEnd": 3}
        )
        browser.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter"})
        browser.send("Input.insertText", {"text": "皖"})
        page.keyboard.type("<b>A")
        expect(page.locator("#hints")).to_contain_text("Does not fit the pattern")
        press(page, "Enter")
        expect(page.locator("#recent .text")).to_have_text("皖<b>A")
        assert page.title() == "glyphline label"
    assert saved() == {name: ("皖<b>A", "typed")}


def test_turning_reads_again_and_the_page_fits_a_phone(page):
    render("4711").rotate(90, expand=True).save(write("photos/a.tif", b""))
    page.set_viewport_size({"width": 390, "height": 700})
    with started("label photos") as server:
        page.goto(server.address)
        shown(page)
        light = page.evaluate("getComputedStyle(document.body).backgroundColor")
        page.keyboard.press("Alt+r")
        expect(page.locator("#text")).to_have_value("4711")
        width = page.locator("#image").bounding_box()["width"]
        page.click("#zoom")
        assert page.locator("#image").bounding_box()["width"] > 2 * width
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        page.emulate_media(color_scheme="dark")
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light


def opened_grid(page):
    shown(page)
    page.keyboard.press("Alt+g")
    page.wait_for_selector("#grid button")
    return page.eval_on_selector_all("#grid button", "all => all.map(each => each.title)")


def test_the_grid_confirms_all_but_those_left_out(page, model):
    photos = photographs("photos", codes(28, "013457", 3))
    with started(f"label photos --model {model}") as server:
        page.goto(server.address)
        names = opened_grid(page)
        for key in "ArrowRight", "Space", "Enter":
            page.keyboard.press(key)
        expect(page.locator("#count")).to_have_text(f"{len(names) - 1} of 28 done")
        assert len(names) > 5
        assert saved() == {n: (photos[n], "bulk") for n in names if n != names[1]}
        page.keyboard.press("Escape")
        shown(page)
        page.keyboard.press("Alt+g")
        expect(page.locator("#grid-note")).to_contain_text("No suggestion")
        page.keyboard.press("Escape")
        while shown(page) != names[1]:
            press(page, "ArrowDown")
    write_rows("photos/labels.csv", [{"image": name, "text": photos[name]} for name in photos])
    succeeds("convert photos --out records")
    assert set(names) <= labels_in("records", "train").keys()


def test_a_review_writes_corrections_that_convert_applies(page, model, empty_store):
    photos = photographs("photos", ["007", "100", "1711", "345", *codes(60, "013457", 3)])
    wrong = {"IMG_0000.png": "001", "IMG_0001.png": "700", "IMG_0002.png": "1", "IMG_0003.png": "5"}
    rows = [{"image": name, "text": text} for name, text in (photos | wrong).items()]
    write_rows("photos/labels.csv", rows)
    succeeds("convert photos --out records -S convert.height=16")
    succeeds("evaluate model.onnx --records records --out report")
    assert "lies in the source" in refused(
        "label photos --review report --out photos/c.csv --port 0"
    )
    assert "lies in a report" in refused("label report --out report/c.csv --port 0")
    shutil.copy("report/suspects.csv", "corrections.csv")
    choices = {
        "IMG_0000.png": ("Shift+Enter",),
        "IMG_0001.png": ("Shift+Enter", "0100"),
        "IMG_0002.png": ("Alt+u",),
    }
    with started("label photos --review report") as server:
        page.goto(server.address)
        assert shown(page) in wrong
        assert page.evaluate("document.getElementById('image').naturalHeight") == 32
        while page.is_hidden("#end"):
            if (name := shown(page)) == "IMG_0000.png":
                assert [page.text_content(part) for part in ("#label", "#reading")] == [
                    "001",
                    "007",
                ]
                assert page.text_content("#reading mark") == "7"
            press(page, *choices.get(name, ("Enter",)))
    assert saved("corrections.csv", "key")["IMG_0003.png"] == ("5", "kept")
    with started("label report") as server:
        page.goto(server.address)
        expect(page.locator("#end-title")).to_have_text("All done")
    succeeds("convert photos --out records -S convert.corrections=corrections.csv")
    expected = photos | {"IMG_0001.png": "0100", "IMG_0003.png": "5"}
    assert labels_in("records") == {n: text for n, text in expected.items() if n != "IMG_0002.png"}
    rows[3]["text"] = "345"  # the label that was kept is fixed in the source after all
    write_rows("photos/labels.csv", rows)
    shutil.copy("report/suspects.csv", "corrections.csv")  # and a stale copy is saved
    assert "undone 3" in succeeds("convert photos -S convert.corrections=corrections.csv").stderr
    succeeds("label report --restore")
    succeeds("convert photos -S convert.corrections=corrections.csv")
    assert labels_in("data/records") == labels_in("records") | {"IMG_0003.png": "345"}
    assert "Run `dvc repro` first" in refused("label report --port 0")


def test_only_this_page_gets_only_this_folders_images():
    photographs("photos", ["1"])
    drawn("private.png", "2")
    write("photos/notes.md", "secret")
    write("photos/broken.png", "not an image")
    answer = [{"name": "IMG_0000.png", "text": "1", "source": "typed", "was": ""}]
    with started("label photos") as server:
        ask, image, labels = server.ask, "/api/image?name=", "/api/labels"
        assert ask(f"{image}IMG_0000.png")[1].startswith(b"\x89PNG")
        for name in "../private.png", str(Path("private.png").absolute()), "notes.md":
            assert ask(image + quote(name))[0] == 404
        assert ask(f"{image}broken.png")[0] == 400
        assert "not a PNG" in ask("/api/suggestion?name=broken.png")[1]["problem"]
        assert ask("/static/../server.py")[0] == 404
        assert ask(f"{image}IMG_0000.png", Host="other.example")[0] == 400
        assert ask(f"{image}IMG_0000.png", Sec_Fetch_Site="cross-site")[0] == 403
        for origin in "http://other.example", "http://127.0.0.1:1", "null":
            assert ask(labels, answer, Origin=origin)[0] == 403
        assert ask(labels, [answer[0] | {"name": "../private.png"}])[0] == 404
        assert not Path("photos/labels.csv").exists()
        assert ask(labels, answer, Origin=server.url)[0] == 200
        assert "is in use" in refused(f"label photos --port {server.url.rpartition(':')[2]}")
        server.send_signal(signal.SIGINT)
        assert "1 of 2 are done" in server.communicate()[0]
        assert server.returncode == 0


def test_nobody_without_the_token_gets_anything(page):
    photographs("photos", ["1"])
    answer = [{"name": "IMG_0000.png", "text": "1", "source": "typed", "was": ""}]
    with started("label photos") as server:
        for route in "state", "waiting", "sure", "image?name=IMG_0000.png", "hints?token=%C3%A9":
            assert ask(f"{server.url}/api/{route}")[0] == 401
        assert ask(f"{server.url}/api/labels", answer)[0] == 401
        page.goto(server.url)
        expect(page.locator("#error")).to_contain_text("address that")
    assert not Path("photos/labels.csv").exists()
    secret = Path(os.environ["XDG_CONFIG_HOME"], "glyphline/label-secret")
    assert secret.stat().st_mode & 0o777 == 0o600


def test_the_address_on_the_browsers_command_line_works_once(page):
    photographs("photos", ["1"])
    write("browser", '#!/bin/sh\necho "$1" > opened\n').chmod(0o755)
    terminal, its_end = pty.openpty()
    line = [BIN / "glyphline", "label", "photos", "--port", "0"]
    with subprocess.Popen(line, stdout=its_end, env=os.environ | {"BROWSER": "./browser"}) as label:
        try:
            while not (Path("opened").exists() and (opened := Path("opened").read_text().strip())):
                assert label.poll() is None
                page.wait_for_timeout(50)
            page.goto(opened)
            assert shown(page) == "IMG_0000.png"
            assert page.url in os.read(terminal, 4096).decode()
            page.goto(opened)
            expect(page.locator("#error")).to_contain_text("address that")
        finally:
            label.kill()


def test_a_draft_is_plainly_not_saved(page):
    photographs("photos", codes(3))
    with started("label photos") as server:
        page.goto(server.address)
        name = press(page, "Enter", "ONE")
        press(page, "ArrowUp")
        expect(page.locator("#note")).to_have_text("saved, typed")
        press(page, "ArrowDown", "TWO")
        press(page, "ArrowUp")
        expect(page.locator("#text")).to_have_value("TWO")
        expect(page.locator("#note")).to_contain_text("not saved")
        press(page, "Enter")
    assert saved() == {name: ("TWO", "typed")}


def test_enter_just_as_the_next_image_appears_saves_nothing_unseen(page):
    photographs("photos", codes(3))
    with started("label photos") as server:
        page.goto(server.address)
        shown(page)
        page.evaluate("""() => new MutationObserver((_, observer) => {
          observer.disconnect();
          const key = new KeyboardEvent("keydown", { key: "Enter", bubbles: true });
          setTimeout(() => document.getElementById("text").dispatchEvent(key), 20);
        }).observe(document.getElementById("name"), { childList: true })""")
        first = press(page, "Enter")
        look(page)
        assert list(saved()) == [first]
        second = press(page, "Enter")
        assert list(saved()) == [first, second]


def test_the_page_says_what_a_spreadsheet_has_undone_and_restores_it(page):
    photographs("photos", codes(2))
    write("photos/labels.csv", stale := "image,text\nIMG_0000.png,WRONG\n")
    with started("label photos") as server:
        page.goto(server.address)
        press(page, "ArrowUp")
        press(page, "Enter", "RIGHT")
        write("photos/labels.csv", stale)
        page.evaluate("dispatchEvent(new Event('focus'))")
        expect(page.locator("#undone")).to_contain_text("“RIGHT” for IMG_0000.png")
        page.click("#restore")
        expect(page.locator("#undone")).to_be_hidden()
    assert saved() == {"IMG_0000.png": ("RIGHT", "typed")}


def test_the_grid_confirms_only_what_was_in_view(page, model):
    photographs("photos", codes(20, "013457", 3))
    page.set_viewport_size({"width": 400, "height": 420})
    in_view = """all => all.filter((card) => card.getBoundingClientRect().bottom
      < document.querySelector("#many nav").getBoundingClientRect().top + 8).map((c) => c.title)"""
    with started(f"label photos --model {model}") as server:
        page.goto(server.address)
        names, seen = opened_grid(page), page.eval_on_selector_all("#grid button", in_view)
        assert 0 < len(seen) < len(names)
        page.keyboard.press("Enter")
        expect(page.locator("#grid button").first).to_have_attribute("title", names[len(seen)])
        assert list(saved()) == seen
        page.locator("#grid button").nth(len(seen)).scroll_into_view_if_needed()
        look(page)
        page.keyboard.press("Enter")
        expect(page.locator("#count")).not_to_have_text(f"{len(seen)} of 20 done")
        assert len(saved()) > 2 * len(seen)
