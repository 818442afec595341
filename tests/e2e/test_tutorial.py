"""The commands of docs/tutorial.md, in order, on free ports, with fewer images and steps."""

import json
import re
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from imports import ROOT
from support import read_csv, read_json, set_params, splits_in, started, warmed

TOKEN_TRAINING = {
    "steps": 30,
    "locator_steps": 30,
    "batch_size": 8,
    "validations": 1,
    "must_learn": False,
}


def type_labels(server, count):
    rows = map(json.loads, Path("rendered/labels.jsonl").read_text().splitlines())
    truth = {row["image"].removeprefix("images/"): row["text"] for row in rows}
    for _ in range(count):
        for item in server.ask("/api/waiting?count=1")[1]["items"]:
            answer = {"name": item["name"], "text": truth[item["name"]], "source": "typed"}
            assert server.ask("/api/labels", [answer | {"was": ""}])[0] == 200
    server.send_signal(signal.SIGINT)
    server.wait()


@pytest.mark.slow
def test_the_tutorial_goes_from_photographs_to_a_served_reader(empty_store):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    done, tests, url = {}, [], ""
    with ExitStack() as servers:
        for line in "".join(blocks).replace("\\\n", "").splitlines():
            if line.startswith(("glyphline label", "glyphline serve")):
                server = servers.enter_context(started(line.removeprefix("glyphline ")))
                url = server.url
                if " label " in line:
                    type_labels(server, 20 if tests else 40)
                continue
            if line == "dvc repro":
                set_params(Path(), train=TOKEN_TRAINING)
            command = line.replace("http://127.0.0.1:8000", url).replace("count=300", "count=70")
            result = subprocess.run(
                command, shell=True, env=warmed(), capture_output=True, text=True
            )
            assert result.returncode == 3 * (" drift " in line), result.stdout + result.stderr
            done[" ".join(line.split()[:2])] = result.stdout
            if line == "dvc repro":
                tests.append({k for k, s in splits_in("data/records").items() if s == "test"})
    assert len(read_csv("photos/labels.csv")) == 60
    assert tests[0] == tests[1] != set()
    assert read_json("models/registered.json")["version"] == 2
    first = json.loads(Path("rendered/labels.jsonl").read_text().splitlines()[0])
    served = json.loads(done["curl --data-binary"])
    assert (served["text"], len(served["box"])) == (first["text"], 4)
    assert done["glyphline drift"].startswith("Drift")
    assert Path("drift.html").is_file()
