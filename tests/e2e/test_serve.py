"""`glyphline serve` as a process."""

import base64
import io
import json
import re
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
import requests
from playwright.sync_api import expect
from support import ask, codes, refused, render, started, write

from glyphline import Reader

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
    assert ask(f"{url}/read", png("007")) == (200, answer)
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
    assert ask(f"{url}/read", png("1"), Host="other.example")[0] == 400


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
    answer = ask(f"{url}/read?top=2&characters=true", png("1"))[1]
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
