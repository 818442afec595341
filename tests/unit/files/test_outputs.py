import contextlib
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import snapshot

from glyphline.core.errors import GlyphlineError
from glyphline.files.outputs import atomic_directory, atomic_file
from glyphline.files.stored import Inventory


class Marker(Inventory):
    FILE = "marker"
    WRITER = "write"

    format_version: int = 1
    content: str


def directory(out, inputs=()):
    return atomic_directory(Path(out), Marker.own_files, inputs)


def write(out, content, *, then=lambda: None):
    with directory(out) as folder:
        (folder / f"{content}.part").touch()
        Marker(content=content).save(folder)
        then()


def content_of(out):
    """That of the one whole output which the folder holds."""
    content = Marker.load(Path(out)).content
    assert set(snapshot(out)) == {Path("marker"), Path(f"{content}.part")}
    return content


def interrupt():
    raise KeyboardInterrupt


def test_a_new_output_replaces_all_of_the_old():
    write("out", "old")
    write("out", "new")
    assert (content_of("out"), list(Path().iterdir())) == ("new", [Path("out")])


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


@pytest.mark.parametrize("name", [".gitignore", "sub/.DS_Store", "~$old.part", ".~lock.old.part#"])
def test_what_dvc_a_desktop_or_a_spreadsheet_leaves_moves_into_the_new_output(name):
    write("out", "old")
    Path("out", name).parent.mkdir(exist_ok=True)
    Path("out", name).write_text("theirs")
    for content in "new", "newer":
        write("out", content)
    assert Path("out", name).read_text() == "theirs"


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda: Path("out/old.part").write_text("edited"), "old.part"),
        (
            lambda: Path("out/marker").write_text(
                Path("out/marker").read_text().replace("{", '{"note": 1,', 1)
            ),
            "marker",
        ),
        (lambda: Path("out/empty").mkdir(), "empty"),
        (lambda: Path("out/link").symlink_to("gone"), "link"),
        (lambda: Path("out/.git").mkdir() or Path("out/.git/HEAD").touch(), ".git/HEAD"),
    ],
)
def test_an_output_that_was_changed_is_refused_before_any_work(change, name):
    write("out", "old")
    change()
    with pytest.raises(GlyphlineError, match=f"holds {name}, which"):
        directory("out")


def test_an_old_output_without_a_list_of_its_files_is_left_alone():
    Path("out").mkdir()
    Path("out/marker").write_text('{"format_version": 1, "content": "old"}')
    Path("out/old.part").touch()
    with pytest.raises(GlyphlineError, match="out is left alone"):
        write("out", "new")
    assert content_of("out") == "old"


def test_an_output_that_only_lacks_files_is_replaced():
    write("out", "old")
    Path("out/old.part").unlink()
    write("out", "new")
    assert content_of("out") == "new"


@pytest.mark.parametrize("path", ["out", "out/old.part", "link/old.part", "out/../out/"])
def test_an_output_that_holds_an_input_is_refused_however_that_is_named(path):
    write("out", "old")
    Path("link").symlink_to("out")
    with pytest.raises(GlyphlineError, match="is an input"):
        directory("out", [Path(), None, Path(path)])


def test_a_folder_that_is_only_named_like_our_scratch_stays():
    write("mine", "old")
    shutil.move("mine", ".out.partial-12345678")
    write("out", "new")
    assert content_of(".out.partial-12345678") == "old"


def test_a_file_that_arrives_while_ours_is_written_stays():
    def race():
        with atomic_file(Path("a.json"), ".json", Marker.own) as path:
            Marker(content="ours").write(path)
            Path("a.json").write_text("[]")

    with pytest.raises(GlyphlineError, match="did not write it"):
        race()
    assert snapshot(".") == {Path("a.json"): b"[]"}


def test_a_linked_output_stays_a_link():
    Path("disk").mkdir()
    Path("out").symlink_to("disk")
    write("out", "new")
    assert Path("out").is_symlink()
    assert content_of("disk") == "new"


def test_a_file_of_another_kind_is_not_overwritten():
    with (
        pytest.raises(GlyphlineError, match=r"ends in \.onnx"),
        atomic_file(Path("a.py"), ".onnx", bool),
    ):
        pass


def test_a_second_writer_is_refused_and_the_first_is_unharmed():
    def second():
        with pytest.raises(GlyphlineError, match="Another command is writing"):
            write("out", "second")
        write("out2", "beside it")

    write("out", "first", then=second)
    assert content_of("out") == "first"
    assert {path.name for path in Path().iterdir()} == {"out", "out2"}


def test_writers_that_race_leave_one_whole_output():
    def attempt(content):
        with contextlib.suppress(GlyphlineError):
            write("out", content)
            return content

    with ThreadPoolExecutor(4) as pool:
        written = set(pool.map(attempt, map(str, range(60))))
    assert content_of("out") in written
    assert list(Path().iterdir()) == [Path("out")]
