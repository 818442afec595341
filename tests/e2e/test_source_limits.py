"""Sources that grow, each converted by a process whose memory and processor time are capped."""

import os
import resource
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from PIL import Image
from support import drawn, image_folder, read_json, skipped_in, write

pytestmark = pytest.mark.slow

# The peak of a forked process starts at its parent's, so the child reads its own.
_SCRIPT = """
import re, sys, glyphline
try:
    glyphline.convert(sys.argv[1], "out", max_skipped=0.5)
except glyphline.GlyphlineError as error:
    print(error)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
NAMES = ["ab.png", "cd.png", "ef.png"]


def converted(source, megabytes=300):
    """The error, if there is one."""
    if not Path("/proc/self/status").exists():
        pytest.skip("needs Linux")
    done = subprocess.run(
        [sys.executable, "-c", _SCRIPT, source],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (60, 60)),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    *error, peak = done.stdout.splitlines()
    assert int(peak) < 1000 * megabytes
    return "".join(error)


def samples():
    return read_json("out/dataset.json")["summary"]["samples"]


def test_thousands_of_namesakes_are_found_by_their_folders():
    image = Path(drawn("a.png", "ab")).read_bytes()
    for n in range(6000):
        write(f"set/doc{n}/crops/0.png", image)
    write("set/labels.csv", "".join(f"C:\\data\\doc{n}\\crops\\0.png,ab\n" for n in range(6000)))
    assert not converted("set")
    assert samples() == 6000


@pytest.mark.parametrize("name", ["sales.csv", "train.csv", "events.jsonl"])
def test_an_unrelated_large_file_is_judged_by_its_start(name):
    row = b'{"at": 17, "logo": "x.png"}\n' if "json" in name else b"17,2025-01-01,4.50,x.png\n"
    with (image_folder("set", NAMES) / name).open("wb") as file:
        file.writelines([row * 40_000] * 300)
    assert not converted("set")
    assert samples() == 3
    Path("set", name).unlink()


def test_a_label_file_of_blank_lines_is_refused():
    with zipfile.ZipFile("set.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.write(drawn("1.png", "ab"))
        with archive.open("labels.csv", "w") as file:
            file.writelines([b"image,text\n1.png,ab", *[b"\n" * 10**6] * 300])
    assert "2 million blank lines" in converted("set.zip")


def test_a_large_transparent_image_takes_little_more_than_two_copies():
    Image.new("RGBA", (10_000, 4_990), (9, 9, 9, 99)).save(
        write("set/ab.png", b""), compress_level=1
    )
    assert not converted("set", megabytes=600)


def test_a_named_pipe_is_skipped_with_the_reason():
    image_folder("set", NAMES)
    for name in "gh.png", "labels.csv", "train.txt", "data.parquet", "noname":
        os.mkfifo(f"set/{name}")
    assert not converted("set")
    assert skipped_in("out") == {"gh.png": "it is a pipe or a device, not a file"}


def test_folders_nested_too_deeply_are_refused():
    with zipfile.ZipFile("set.zip", "w") as archive:
        archive.write(drawn("ab.png", "ab"), "a/" * 1200 + "ab.png")
    image_folder("set", ["a/" * 100 + "ab.png"])
    assert all("past the limit of 64" in converted(source) for source in ("set", "set.zip"))
