"""`glyphline serve` as a process."""

import base64
import io
import json
import re
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pytest
import requests
from PIL import Image
from playwright.sync_api import expect
from starlette.testclient import TestClient
from support import ask, codes, refused, render, started, succeeds, write

from glyphline import Reader
from glyphline.web import listening

pytestmark = pytest.mark.slow


def png(text):
    render(text, seed=9999).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def multipart(url, *files):
    head = b'--edge\r\nContent-Disposition: form-data; name="image"; filename="%s"\r\n\r\n'
    body = b"".join(head % name.encode() + content + b"\r\n" for name, content in files)
    return ask(url, body + b"--edge--\r\n", Content_Type="multipart/form-data; boundary=edge")


def half_sent(server, content):
    """A connection whose request lacks its last byte."""
    connection = socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])))
    head = b"POST /read HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: %d\r\n\r\n" % len(content)
    connection.sendall(head + content[:-1])
    while b"requests_waiting 1.0" not in ask(f"{server.url}/metrics")[1]:
        time.sleep(0.01)
    return connection


@pytest.fixture(scope="module")
def url(project):
    with started(f"serve {project / 'model.onnx'} --max-mb 1") as server:
        yield server.url


def test_an_image_reads_as_in_python_with_the_readers_options(url, model):
    expected = Reader(model).read(png("007"))
    answer = {"text": "007", "confidence": expected.confidence, "fits": True, "doubtful": False}
    assert ask(f"{url}/read", png("007")) == (200, answer | {"box": None, "reason": None})
    for query, text in {
        "words=17&words=00": "00",
        "pattern=0%2B": "00",
        "box=0,0,28,32": "0",
        "multi_view=true&beam_width=4&length=3": "007",
    }.items():
        assert ask(f"{url}/read?{query}", png("007"))[1]["text"] == text
    rich = ask(f"{url}/read?top=2&characters=true&min_confidence=1", png("007"))[1]
    assert rich["characters"] == [character._asdict() for character in expected.characters]
    assert (len(rich["alternatives"]), rich["doubtful"]) == (2, True)


def test_one_bad_image_of_several_gets_its_own_error(url):
    status, answer = multipart(f"{url}/read", ("a", png("1")), ("皖", b"text"), ("a", png("100")))
    assert status == 200
    assert [(each["name"], each.get("text")) for each in answer["readings"]] == [
        ("a", "1"),
        ("皖", None),
        ("a", "100"),
    ]
    assert "not a PNG" in answer["readings"][1]["error"]


@pytest.mark.parametrize(
    ("query", "body", "status", "cause"),
    [
        ("", b"", 400, "--data-binary"),
        ("", png("1")[:90], 400, "damaged"),
        ("?pattern=%5B", png("1"), 400, "not a regular expression"),
        ("?box=1,2", png("1"), 400, "box"),
        ("?top=21", png("1"), 422, "top: "),
        ("?beam_width=1000000", png("1"), 422, "100"),
        ("?lenght=3", png("1"), 422, "lenght"),
        ("", bytes(10**6 + 1), 413, "limit of 1 MB"),
        ("", iter([bytes(10**5)] * 11), 413, "Too Large"),
    ],
    ids=range(9),
)
def test_a_refusal_names_its_cause(url, query, body, status, cause):
    # urllib gives up, with the answer unread, when that comes before the whole body is sent.
    answer = requests.post(f"{url}/read{query}", body, timeout=60)
    assert answer.status_code == status
    assert cause in answer.json()["error"]


def test_too_many_parts_and_other_sites_are_refused(url):
    assert "256" in multipart(f"{url}/read", *[("a", b"")] * 257)[1]["error"]
    assert ask(f"{url}/read", png("1"), Origin="http://other.example")[0] == 403
    status, answer = ask(f"{url}/read", png("1"), Host="other.example")
    assert (status, "localhost" in answer["error"]) == (400, True)


def test_fifty_clients_each_get_their_own_answer(url, model):
    files = [png(text)[: None if at % 5 else 80] for at, text in enumerate(codes(250, "013457", 4))]
    with ThreadPoolExecutor(50) as pool:
        answers = list(pool.map(lambda file: ask(f"{url}/read", file), files))
    reader = Reader(model)
    for at, (status, answer) in enumerate(answers):
        assert status == (200 if at % 5 else 400)
        if at % 5:
            reading = reader.read(files[at])
            assert (answer["text"], answer["confidence"]) == (reading.text, reading.confidence)


def test_the_description_fits_the_answers(url):
    described = ask(f"{url}/openapi.json")[1]
    assert described["paths"].keys() == {"/read", "/health", "/metrics"}
    options = {each["name"] for each in described["paths"]["/read"]["post"]["parameters"]}
    assert {"pattern", "top", "box"} < options
    answer = ask(f"{url}/read?top=2&characters=true&all=true", png("1"))[1]
    assert answer.keys() == described["components"]["schemas"]["Reading"]["properties"].keys()


def test_the_page_reads_a_dropped_image_with_the_token(model, page):
    drop = """(file) => {
      const dataTransfer = new DataTransfer();
      dataTransfer.items.add(new File([Uint8Array.from(atob(file), c => c.charCodeAt(0))], "<i>"));
      document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""
    with started("serve model.onnx --token secret") as server:
        page.goto(server.url)
        page.set_input_files("#files", write("a.png", png("100")))
        expect(page.locator("#readings")).to_contain_text("token", timeout=30_000)
        page.fill("#token", "secret")
        page.evaluate(drop, base64.b64encode(png("007")).decode())
        expect(page.locator("#readings .text")).to_have_text("007", timeout=30_000)
        assert page.text_content("#readings .name") == "<i>"
        assert ask(f"{server.url}/health")[1]["status"] == "ok"
        assert ask(f"{server.url}/read", png("1"), Authorization="Bearer sécret")[0] == 401
        assert ask(f"{server.url}/metrics")[0] == 401
        metrics = ask(f"{server.url}/metrics", Authorization="Bearer secret")[1].decode()
    counts = dict(re.findall(r"glyphline_\w+_total\{\w+=\"(\w+)\"\} (\d+)", metrics))
    assert counts == {"200": "1", "401": "1", "read": "1"}


def test_a_busy_server_refuses_and_a_stopped_one_finishes(model):
    with started("serve model.onnx --max-waiting 1 --length 2") as server:
        half_sent(server, png("1")).close()
        while (answer := ask(f"{server.url}/read?pattern=.%2B", png("100")))[0] == 503:
            time.sleep(0.01)
        assert answer[1]["text"] == "100"
        with half_sent(server, content := png("100")) as connection:
            assert ask(f"{server.url}/read", content)[0] == 503
            server.send_signal(signal.SIGTERM)
            with suppress(OSError):
                while ask(f"{server.url}/health"):
                    time.sleep(0.01)
            connection.sendall(content[-1:])
            head, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200")
        assert len(json.loads(body)["text"]) == 2
        server.wait(30)


def test_an_empty_token_does_not_leave_the_server_open(model):
    assert "not empty" in refused("serve model.onnx --token ''")
    Path("model.onnx").write_bytes(b"")
    assert "model.onnx is" in refused("serve model.onnx")


def connected(server, start=b""):
    connection = socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), 60)
    connection.sendall(start)
    return connection


def head(size, path="/read", kind="image/png"):
    lines = f"POST {path} HTTP/1.1", "Host: 127.0.0.1", f"Content-Type: {kind}"
    return "\r\n".join([*lines, f"Content-Length: {size}", "", ""]).encode()


def many_plates():
    line = Image.fromarray(np.tile(np.asarray(render("0134570")), 52))
    line.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def count_of(server, name):
    found = re.findall(rf"glyphline_{name}\S* ([\d.]+)", server.ask("/metrics")[1].decode())
    return sum(map(float, found))


def test_a_multipart_body_that_is_cut_off_is_refused(url):
    start = b'--edge\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n'
    body = start + png("1") + b"\r\n" + start + png("7")[:50]
    status, answer = ask(f"{url}/read", body, Content_Type="multipart/form-data; boundary=edge")
    assert (status, "cut off" in answer["error"]) == (400, True)


def test_a_search_has_a_limit_and_a_client_that_leaves_takes_its_work_along(model):
    costly = "/read?top=20&beam_width=100&multi_view=true"
    with started("serve model.onnx") as server:
        status, answer = server.ask(costly, many_plates())
        assert (status, "past the limit" in answer["error"]) == (400, True)
        assert server.ask(costly, png("007"))[1]["text"] == "007"
        assert server.ask("/read", many_plates())[0] == 200

        part = b'--e\r\nContent-Disposition: form-data; name="a"; filename="a"\r\n\r\n'
        body = (part + many_plates() + b"\r\n") * 50 + b"--e--"
        with connected(server, head(len(body), costly, "multipart/form-data; boundary=e") + body):
            while count_of(server, "images_total") < 4:
                time.sleep(0.05)
        while count_of(server, "requests_waiting"):
            time.sleep(0.05)
        assert server.ask("/read", png("1"))[0] == 200  # which waits for all that was left
        assert count_of(server, "images_total") < 30


def test_stalled_uploads_and_idle_connections_hold_little_and_are_dropped(model):
    with started("serve model.onnx") as server, ExitStack() as stack:
        idle = [stack.enter_context(connected(server, s)) for s in (b"", b"GET / HTTP/1.1\r\nHo")]
        stalled = [
            stack.enter_context(connected(server, head(30 * 10**6) + bytes(30 * 10**6 - 1)))
            for _ in range(12)
        ]
        assert server.ask("/read", png("100"))[1]["text"] == "100"
        statuses = [connection.recv(12)[-3:] for connection in stalled]
        assert set(statuses) == {b"408", b"503"}
        for connection in idle:
            with suppress(ConnectionResetError):
                assert connection.recv(1) == b""


@pytest.mark.parametrize(("options", "status"), [("", 401), ("--no-token", 200)])
def test_a_server_for_other_machines_makes_a_token(model, options, status, monkeypatch):
    def ask_once(app, listener):
        answers.append(TestClient(app).post("/read", content=png("1")).status_code)
        apps.append(app)

    answers, apps = [], []
    monkeypatch.setattr(listening, "run_until_stopped", ask_once)  # so nothing is ever served
    said = succeeds(f"serve model.onnx --host 0.0.0.0 --port 0 {options}").stdout
    assert answers == [status]
    headers = dict(re.findall(r"`(Authorization): (.+)`", said))
    assert TestClient(apps[0]).post("/read", content=png("1"), headers=headers).status_code == 200
    assert "either" in refused("serve model.onnx --token a --no-token")


def test_the_page_reads_a_dropped_folder_keeps_every_card_and_says_what_to_check(url, page):
    for number in range(63):
        write(f"many/inner/{number}.png", png("100"))
    write("many/notes.txt", "")
    write("many/empty.png", b"")
    Image.new("L", (60, 32), 200).save("many/blank.png")
    render("hello").save("many/other.png")
    page.goto(url)
    expect(page.locator("#drop")).to_be_visible()
    data = {"items": [], "files": [str(Path("many").resolve())], "dragOperationsMask": 1}
    session = page.context.new_cdp_session(page)
    for kind in "dragEnter", "dragOver", "drop":
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 800, "y": 130, "data": data})
    done = "66 of 66 images read, 2 to check, 1 failed."
    expect(page.locator("#progress")).to_have_text(done, timeout=60_000)
    assert page.locator("#readings figure").count() == 66
    assert page.text_content("#readings .error") == "This file cannot be read as an image."
    assert sorted(page.locator(".doubtful .doubt").all_inner_texts()) == [
        "Doubtful: the image is unlike those that the model was trained on.",
        "No text found.",
    ]


def test_the_page_says_when_no_text_fits(model, page):
    with started("serve model.onnx --length 200") as server:
        page.goto(server.url)
        page.set_input_files("#files", write("a.png", png("1")))
        expect(page.locator(".doubt")).to_contain_text("expected format", timeout=30_000)


def test_endless_headers_are_refused(url):
    with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), 5) as connection:
        connection.sendall(b"POST /read HTTP/1.1\r\nHost: 127.0.0.1\r\nX: " + b"a" * 2**16)
        assert connection.recv(200).startswith(b"HTTP/1.1 400")
