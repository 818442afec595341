import zipfile
from pathlib import Path

import pytest
from support import (
    image_folder,
    labels_in,
    read_json,
    refused,
    skipped_in,
    snapshot,
    succeeds,
    zipped,
)


@pytest.fixture
def picture():
    return (image_folder("one", ["a.png"]) / "a.png").read_bytes()


def archive_of(members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile("set.zip", "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return Path("set.zip")


def test_a_zip_gives_the_records_of_its_folder():
    image_folder("set", ["train/ab.png", "train/é1.png", "test/cd_1.png", "__MACOSX/._ab.png"])
    succeeds("convert set --out folder")
    succeeds("convert {} --out archive", zipped("download", "set"))
    first, second = (read_json(out, "dataset.json")["data_hash"] for out in ("folder", "archive"))
    assert first == second


@pytest.mark.parametrize(
    ("text", "encoding", "option"),
    [("汉字", "utf-8", ""), ("Zähler", "cp850", "cp850"), ("较稼江档", "gb18030", "gb18030")],
)
def test_names_without_the_unicode_flag(picture, text, encoding, option):
    raw = text.encode(encoding)
    file = archive_of({f"set\\{'Q' * len(raw)}.png": picture})
    file.write_bytes(file.read_bytes().replace(b"Q" * len(raw) + b".png", raw + b".png"))
    succeeds(f"convert set.zip --out out -S convert.encoding={option}")
    assert labels_in("out") == {f"{text}.png": text}


def test_a_members_name_cannot_lead_out_of_the_archive(picture):
    archive_of({"../../ab.png": picture, "/cd.png": picture})
    before = snapshot(".")
    succeeds("convert set.zip --out out")
    assert labels_in("out") == {"ab.png": "ab", "cd.png": "cd"}
    assert {path for path in snapshot(".") if path.parts[0] != "out"} == set(before)


@pytest.mark.parametrize("compression", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_bad_members_are_skipped_with_their_reasons(picture, compression):
    members = {"locked.png": picture, "broken.png": picture, "ab.png": picture}
    file = archive_of(members | {"huge.png": bytes(2**26 + 1)}, compression)
    content = bytearray(file.read_bytes())
    content[content.index(b"broken.png") + 500] ^= 0xFF
    content[content.index(b"PK\1\2") + 8] |= 1  # the first member's flag of encryption
    file.write_bytes(content)
    succeeds("convert set.zip --out out -S convert.max_skipped=0.9")
    assert labels_in("out") == {"ab.png": "ab"}
    expected = {"locked.png": "password", "broken.png": "damaged", "huge.png": "limit of 64 MiB"}
    assert all(part in skipped_in("out")[key] for key, part in expected.items())


def test_an_archive_that_is_cut_short_or_empty_is_named(picture):
    file = archive_of({"ab.png": picture})
    file.write_bytes(file.read_bytes()[:-30])
    assert "set.zip: it is not a zip archive, or is cut short" in refused("convert set.zip")
    assert "set.zip is empty" in refused("convert {}", archive_of({}))
