import contextlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import image_folder, snapshot, succeeds

from glyphline.errors import GlyphlineError
from glyphline.outputs import whole_file, whole_folder


def write(out, content, *, then=lambda: None):
    with whole_folder(Path(out), "marker", ["*.part"]) as folder:
        (folder / "marker").write_text(content)
        (folder / f"{content}.part").touch()
        then()


def interrupt():
    raise KeyboardInterrupt


def test_a_new_output_replaces_all_of_the_old():
    write("out", "old")
    write("out", "new")
    assert snapshot(".") == {Path("out/marker"): b"new", Path("out/new.part"): b""}


def test_an_interrupted_output_leaves_the_old_and_no_litter():
    write("out", "old")
    before = snapshot(".")
    with pytest.raises(KeyboardInterrupt):
        write("out", "new", then=interrupt)
    assert snapshot(".") == before


@pytest.mark.parametrize("when", ["before", "during"])
def test_someone_elses_file_is_never_replaced(when):
    write("out", "old")
    add_notes = Path("out/notes.txt").touch
    if when == "before":
        add_notes()
    with pytest.raises(GlyphlineError, match=r"notes\.txt"):
        write("out", "new", then=add_notes)
    assert set(snapshot("out")) == {Path("marker"), Path("old.part"), Path("notes.txt")}


def test_look_alike_files_without_the_marker_are_someone_elses():
    Path("out").mkdir()
    Path("out/mine.part").touch()
    with pytest.raises(GlyphlineError, match=r"mine\.part"):
        write("out", "new")


def test_the_gitignore_that_dvc_leaves_is_kept():
    Path("out").mkdir()
    Path("out/.gitignore").write_text("/marker")
    write("out", "new")
    assert Path("out/.gitignore").read_text() == "/marker"


def test_a_linked_output_stays_a_link():
    Path("disk").mkdir()
    Path("out").symlink_to("disk")
    write("out", "new")
    assert Path("out").is_symlink()
    assert Path("disk/marker").read_text() == "new"


def test_a_file_of_another_kind_is_not_overwritten():
    with pytest.raises(GlyphlineError, match=r"ends in \.onnx"), whole_file(Path("a.py"), ".onnx"):
        pass


def test_a_second_writer_is_refused_and_the_first_is_unharmed():
    def second():
        with pytest.raises(GlyphlineError, match="Another command is writing"):
            write("out", "second")
        write("out2", "beside it")

    write("out", "first", then=second)
    assert snapshot("out") == {Path("marker"): b"first", Path("first.part"): b""}
    assert {path.name for path in Path().iterdir()} == {"out", "out2"}


def test_writers_that_race_leave_one_whole_output():
    def attempt(content):
        with contextlib.suppress(GlyphlineError):
            write("out", content)
            return content

    with ThreadPoolExecutor(4) as pool:
        written = set(pool.map(attempt, map(str, range(60))))
    assert (last := Path("out/marker").read_text()) in written
    assert set(snapshot(".")) == {Path("out/marker"), Path(f"out/{last}.part")}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("victim", "calls", "kept"),
    [
        ("data.records:ShardWriter.write", 20, "old"),
        ("data.manifest:Manifest.save", 1, "old"),
        ("outputs:Path.rename", 1, "old"),  # between the two renames
        ("outputs:Path.rename", 2, "new"),
    ],
)
def test_a_killed_convert_leaves_the_old_records_or_the_new(victim, calls, kept):
    image_folder("images", [f"a{number}b.png" for number in range(40)])
    for name, height in ("old", 8), ("out", 8), ("new", 16):
        succeeds(f"convert images --out {name} -S convert.height={height}")
    owner, _, method = victim.rpartition(".")
    script = f"""
import itertools, os, pkgutil
owner, count = pkgutil.resolve_name("glyphline.{owner}"), itertools.count(1)
real = owner.{method}
def fatal(*given):
    real(*given)
    if next(count) == {calls}:
        os.kill(os.getpid(), 9)
owner.{method} = fatal
import glyphline.__main__
"""
    line = "convert images --out out -S convert.height=16"
    assert subprocess.run([sys.executable, "-c", script, *line.split()]).returncode == -9
    with pytest.raises(KeyboardInterrupt), whole_folder(Path("out"), "dataset.json", ["*"]):
        interrupt()
    assert snapshot("out") == snapshot(kept)
    succeeds(line)
    assert snapshot("out") == snapshot("new")
    assert not list(Path().glob(".*"))
