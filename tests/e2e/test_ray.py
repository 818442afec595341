"""`--ray`, on real Ray nodes on loopback."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from support import BIN, codes, free_port, refused, render, snapshot, succeeds, write, zipped

pytestmark = pytest.mark.slow

PHOTOS = 600  # three tasks, which is more than the nodes take at once


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    line = [sys.executable, Path(__file__).with_name("scripts") / "two_ray_nodes.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with psutil.Popen(line, cwd=tmp_path_factory.mktemp("nodes"), **pipes) as holder:
        address, variables, logs = json.loads(holder.stdout.readline())
        assert address.startswith("127.0.0.1:")
        yield holder, address, os.environ | variables, Path(logs)


@pytest.fixture(scope="module")
def _photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for number, text in enumerate(codes(PHOTOS, "013457", 4)):
        render(text, number).resize((460, 160)).save(folder / f"{text}_{number}.jpg")
    write(folder / "1_broken.png", "no image")
    return folder


@pytest.fixture
def photos(_photos):
    shutil.copytree(_photos, "photos")


def on_nodes(nodes, line, kill=False):
    holder, address, variables, logs = nodes
    with Path("out").open("w+") as out, Path("err").open("w+") as err:
        arguments = [BIN / "glyphline", *line.split(), "--ray", address]
        driver = subprocess.Popen(arguments, env=variables, stdout=out, stderr=err)
        while kill:
            assert driver.poll() is None, "no worker was seen at work"
            for process in holder.children(recursive=True):
                with suppress(psutil.Error):
                    if kill and "".join(process.cmdline()).startswith("ray::_run"):
                        process.kill()
                        kill = False
            time.sleep(0.03)
        driver.wait(300)
    # A reply while Ray frees the driver is logged, or if it comes a moment later, it crashes.
    (log,) = logs.glob(f"python-core-driver-*_{driver.pid}.log")
    _, while_freeing = log.read_text().split("ready to be deallocated")
    assert "Not sending reply" not in while_freeing
    return driver.returncode, Path("out").read_text(), Path("err").read_text()


@pytest.mark.parametrize("packed", [False, True], ids=["folder", "zip"])
def test_records_are_those_of_one_machine_though_a_worker_is_killed(nodes, photos, packed):
    source = zipped("photos.zip", "photos") if packed else "photos"
    succeeds(f"convert {source} --out here")
    status, _, said = on_nodes(nodes, f"convert {source} --out there", kill=True)
    assert status == 0, said
    assert snapshot("there") == snapshot("here")


def test_predictions_are_the_same_and_in_order_though_a_worker_is_killed(nodes, photos, model):
    line = "predict model.onnx photos gone.png --json --all-rows --length 4"
    here = subprocess.run([BIN / "glyphline", *line.split()], capture_output=True, text=True)
    status, printed, said = on_nodes(nodes, line, kill=True)
    assert (status, printed) == (1, here.stdout), said
    assert len(printed.splitlines()) == PHOTOS + 2


def test_workers_find_and_draw_every_text_in_a_photograph(nodes, streets):
    line = f"predict {streets}/models/model.onnx {streets}/photos/4.jpg --all --csv --draw"
    status, printed, said = on_nodes(nodes, f"{line} there")
    assert (status, printed) == (0, succeeds(f"{line} here").stdout), said
    assert len(printed.splitlines()) == 1 + 2
    assert Path("there/4.jpg").read_bytes() == Path("here/4.jpg").read_bytes()


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc")
@pytest.mark.parametrize("command", ["predict model.onnx", "convert"])
def test_a_file_that_only_the_driver_has_is_named(nodes, model, command):
    for text in codes(12, "013457", 3):
        render(text).save(write(f"photos/{text}.png", b""))
    # Each process has its own working folder there.
    status, _, said = on_nodes(nodes, f"{command} /proc/self/cwd/photos")
    assert status == 1
    assert "cannot reach /proc/self/cwd/photos/" in said.splitlines()[-1]
    assert not Path("data/records").exists()


def test_local_starts_a_node_of_its_own(model, images):
    line = [BIN / "glyphline", "predict", "model.onnx", "new", "--ray", "local"]
    done = subprocess.run(line, capture_output=True, text=True)
    noise = re.sub(r"reading \d/4 .*\n", "", done.stderr)  # a slow start shows its progress
    assert (done.stdout, noise) == (succeeds("predict model.onnx new").stdout, "")


def test_a_cluster_that_does_not_answer_is_named(model, images):
    line = "predict model.onnx new --ray"
    assert "No Ray cluster answers" in refused(f"{line} 127.0.0.1:{free_port()}")
    assert "HOST:PORT" in refused(f"{line} ray://127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        arguments = [BIN / "glyphline", *line.split(), f"127.0.0.1:{silent.getsockname()[1]}"]
        variables = os.environ | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # stays on loopback
        done = subprocess.run(arguments, env=variables, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("Error: Cannot use Ray at 127.0.0.1")
