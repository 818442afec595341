from pathlib import Path

import pytest
from support import snapshot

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
