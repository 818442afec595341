"""The label file while spreadsheets and scripts write it too."""

import itertools
import os
import sys
import threading
import time
from pathlib import Path

import pytest
from support import codes, labels_in, photographs, read_csv, refused, succeeds, write

from glyphline import GlyphlineError
from glyphline.labelling import shared_file
from glyphline.labelling.first_labels import first_labels
from glyphline.labelling.folder import ImageFolder
from glyphline.labelling.job import Answer

OUT = Path("photos/labels.csv")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of open files")


@pytest.fixture(autouse=True)
def _photos(monkeypatch):
    photographs("photos", codes(6))
    monkeypatch.setattr(shared_file, "_MAX_WAIT_SECONDS", 0.2)


def opened():
    return first_labels(ImageFolder(Path("photos")), OUT, None, None, None, (0.1, 0.1))


def typed(job, number, text):
    name = f"IMG_{number:04}.png"
    job.save([Answer(name=name, text=text, source="typed", was=job.item(name)["text"])])


def texts():
    return {row["image"].removeprefix("IMG_000")[:-4]: row["text"] for row in read_csv(OUT)}


def undone(job):
    return {item["name"]: item["text"] for item in job.state().get("undone", {}).get("items", [])}


MANY = "image,text\n" + "".join(f"other{number}.png,{number}\n" for number in range(2000))


@on_linux
@pytest.mark.parametrize("written", [0, 24, 30, len(MANY) - 3])
@pytest.mark.parametrize("paused", [0, 60])
def test_a_half_written_file_is_not_taken_for_the_whole(written, paused):
    write(OUT, MANY)
    with opened() as job:
        with OUT.open("w") as other:
            other.write(MANY[:written])
            other.flush()
            os.utime(OUT, (time.time() - paused,) * 2)
            assert job.state()["done"] == 0
            with pytest.raises(GlyphlineError, match="Another program is writing"):
                typed(job, 1, "A")
            other.write(MANY[written:])
        typed(job, 1, "A")
    assert len(texts()) == 2001


def test_where_the_system_does_not_tell_a_save_waits_for_quiet(monkeypatch):
    monkeypatch.setattr(shared_file, "_is_open_for_writing", lambda _: None)
    os.utime(write(OUT, MANY), (0, 0))
    with opened() as job:
        write(OUT, MANY[:24])
        with pytest.raises(GlyphlineError, match="Another program is writing"):
            typed(job, 1, "A")
        os.utime(write(OUT, MANY), (1, 1))
        typed(job, 1, "A")
    assert len(texts()) == 2001


@pytest.mark.parametrize("mode", ["a", "w"])
@pytest.mark.parametrize(("owner", "step"), [(os, "fsync"), (Path, "replace")])
def test_what_is_written_between_reading_and_replacing_stays(monkeypatch, mode, owner, step):
    write(OUT, "image,text\nIMG_0000.png,0\n")
    real = getattr(owner, step)

    def after_another_program(*arguments):
        monkeypatch.setattr(owner, step, real)
        with OUT.open(mode) as other:
            other.write("image,text\nIMG_0003.png,3\n" * (mode == "w") + "IMG_0002.png,皖\n")
        return real(*arguments)

    with opened() as job:
        monkeypatch.setattr(owner, step, after_another_program)
        typed(job, 1, "1")
        assert job.state()["done"] == 3
    assert texts() == {"1": "1", "2": "皖"} | ({"0": "0"} if mode == "a" else {"3": "3"})


@on_linux
def test_a_script_that_keeps_adding_rows_loses_none(monkeypatch):
    monkeypatch.setattr(shared_file, "_MAX_WAIT_SECONDS", 5)
    write(OUT, "image,text\n")

    def add_rows():
        for number in range(400):
            with OUT.open("a") as other:
                other.write(f"other{number}.png,{number}\n")
            time.sleep(0.001)

    with opened() as job:
        (script := threading.Thread(target=add_rows)).start()
        for saves in range(1, 10_000):
            typed(job, 1, str(saves))
            if not script.is_alive():
                break
    assert len(read_csv(OUT)) == len(texts()) == 401
    assert texts()["1"] == str(saves)


@on_linux
def test_a_program_that_holds_the_file_open_blocks_nothing_and_loses_nothing():
    os.utime(write(OUT, "image,text\n"), (0, 0))
    with OUT.open("a") as other, opened() as job:
        typed(job, 1, "1")
        other.write("IMG_0002.png,2\n")
    assert texts() == {"1": "1", "2": "2"}


@on_linux
@pytest.mark.parametrize("text", ["S", "SAME", "MUCH LONGER"])
@pytest.mark.parametrize("held_open", [False, True])
def test_a_row_may_be_added_at_any_line_of_a_save(text, held_open):
    def before_each_line(frame, event, _):
        nonlocal left
        leased = frame.f_code is shared_file._is_open_for_writing.__code__  # `open` would wait
        if leased or frame.f_code.co_filename != shared_file.__file__:
            return None
        if event == "line" and (left := left - 1) == 0:
            with OUT.open("a") as other:
                other.write("IMG_0002.png,2\n")
            os.utime(OUT, (0, 0))  # so that nothing waits for quiet
        return before_each_line

    for line in itertools.count(1):
        write(OUT, "image,text,label_source\nIMG_0001.png,ONCE,typed\n")
        left, tracer = line, sys.gettrace()
        with opened() as job:
            with OUT.open("a" if held_open else "r"):
                sys.settrace(before_each_line)
                try:
                    typed(job, 1, text)
                finally:
                    sys.settrace(tracer)
            if left > 0:  # the save has fewer lines
                break
            assert (texts(), job.state()["done"]) == ({"1": text, "2": "2"}, 2), line
    assert line > 20


@on_linux
def test_a_save_keeps_out_of_a_file_that_is_being_written_anew_with_more_rows():
    write(OUT, MANY[:24])
    (file := shared_file.SharedFile(OUT, Path())).read()
    with OUT.open("w") as other:
        other.write(MANY[:30])
        other.flush()
        with pytest.raises(shared_file.BusyFileError):
            file.write(f"{MANY[:24]}IMG_0001.png,1\n".encode())
        other.write(MANY[30:])
    assert OUT.read_text() == MANY


@on_linux
def test_blank_lines_from_a_shorter_save_to_an_open_file_do_no_harm():
    write(OUT, "image,text,label_source\r\nIMG_0001.png,LONGER,typed\r\n")
    with opened() as job:
        with OUT.open("ab") as other:
            typed(job, 1, "ONE")
            other.write(b"IMG_0002.png,TWO,\r\n")
        succeeds("convert photos --out records")
        assert sorted(labels_in("records").values()) == ["ONE", "TWO"]
        assert "labels.csv" not in Path("records/skipped.csv").read_text()
        assert job.state()["done"] == 2
        typed(job, 2, "2")
    assert texts() == {"1": "ONE", "2": "2"}


def test_a_correction_that_a_stale_spreadsheet_undoes_is_noticed_and_restored():
    stale = "image,text\nIMG_0000.png,WRONG\nIMG_0001.png,\nIMG_0002.png,X\nIMG_0003.png,Y\n"
    write(OUT, stale)
    with opened() as job:
        for number in range(4):
            typed(job, number, f"R{number}")
        write(OUT, stale.replace(",X", ",NEWER").replace(",Y", ","))
        assert undone(job) == {"IMG_0000.png": "R0", "IMG_0001.png": "R1"}
        job.settle(restore=True)
        assert (undone(job), job.progress()["done"]) == ({}, 3)
    assert texts() == {"0": "R0", "1": "R1", "2": "NEWER", "3": ""}


def test_a_label_that_was_emptied_after_it_was_typed_stays_empty():
    write(OUT, "image,text\nIMG_0000.png,\n")
    with opened() as job:
        typed(job, 0, "A")
        write(OUT, OUT.read_text().replace(",A,", ",,"))
        assert undone(job) == {}


@pytest.mark.parametrize("named", ["photos", "photos/labels.csv"])
def test_after_label_has_exited_convert_notices_and_one_command_restores(named):
    stale = "image,text\nIMG_0000.png,WRONG\nIMG_0001.png,B\n"
    write(OUT, stale)
    with opened() as job:
        for number, text in (0, "RIGHT"), (2, "C"), (3, "007"), (4, "GONE"):
            typed(job, number, text)
    assert "undone" not in succeeds("convert photos --out records").stderr
    write(OUT, stale + "IMG_0003.png,7\n")
    Path("photos/IMG_0004.png").unlink()
    said = succeeds("convert photos --out records").stderr
    assert "undone 3 label(s)" in said
    assert "`glyphline label photos/labels.csv --restore`" in said
    restored = succeeds(f"label {named} --restore --pattern A")
    assert "Restored 3" in restored.stdout
    assert restored.stderr == "Warning: --pattern has no effect with --restore.\n"
    assert "undone" not in succeeds("convert photos --out records").stderr
    assert sorted(labels_in("records").values()) == ["007", "B", "C", "RIGHT"]


def test_a_file_that_is_accepted_as_it_is_gets_no_more_notice_and_the_history_keeps_all():
    with opened() as job:
        typed(job, 0, "FIRST")
        typed(job, 1, "SECOND")
    write(OUT, "image,text\nIMG_0000.png,FIRST\n")
    with (history := Path("photos/.labels.csv.history")).open("a") as file:
        file.write('{"format_version":1,"ti')  # as a full disk leaves it
    with opened() as job:
        assert undone(job) == {"IMG_0001.png": "SECOND"}
        job.settle(restore=False)
    with opened() as job:
        assert undone(job) == {}
    assert texts() == {"0": "FIRST"}
    assert "SECOND" in history.read_text()


def test_restoring_needs_a_history_that_this_release_reads():
    write(OUT, "image,text\n")
    assert "saved nothing" in refused("label photos --restore")
    write("photos/.labels.csv.history", '{"format_version": 2}\n')
    assert "Upgrade" in refused("label photos --restore")
