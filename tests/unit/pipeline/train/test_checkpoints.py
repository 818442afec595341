import json
from pathlib import Path

import numpy as np
import pytest
from support import (
    released,
    snapshot,
)

from glyphline import GlyphlineError
from glyphline.pipeline.train.checkpoints import Checkpoints

ORIGIN = {"data": "a", "parameters": "b"}


def saved(*steps):
    checkpoints = Checkpoints(Path("out"), ORIGIN)
    for step in steps:
        checkpoints.save(step, None, [np.arange(999.0) + step])
    return sorted(checkpoints.folder.glob("step-*"))


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda _: b"",
        lambda x: x[:-1000],
        lambda x: x[:5000] + b"?" + x[5001:],
        lambda x: bytes(len(x)),
    ],
    ids=["empty", "cut", "one byte", "zeros"],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(corrupt):
    older, newer = saved(1, 2, 3)
    newer.write_bytes(corrupt(newer.read_bytes()))
    found = Checkpoints(Path("out"), ORIGIN).newest()
    assert (found.step, found.arrays[0][0]) == (2, 2)
    older.write_bytes(corrupt(older.read_bytes()))
    assert Checkpoints(Path("out"), ORIGIN).newest() is None
    Checkpoints(Path("out"), ORIGIN).remove()
    assert not list(Path().iterdir())


def test_the_checkpoints_of_another_training_give_way_and_a_users_file_stays():
    saved(8, 9)
    assert Checkpoints(Path("out"), ORIGIN | {"data": "other"}).newest() is None
    (only,) = saved(0)
    assert json.loads(np.load(only)["arr_0"].tobytes())["format_version"] == 1
    Path("out.checkpoints/notes.txt").touch()
    Checkpoints(Path("out"), ORIGIN).remove()
    assert set(snapshot("out.checkpoints")) == {Path("notes.txt"), Path(".gitignore")}


@pytest.mark.parametrize("name", ["step-000000007.npz", "partial", "step-7-mine.npz"])
def test_a_file_that_is_only_named_like_a_checkpoint_stays(name):
    saved(1)
    with (mine := Path("out.checkpoints", name)).open("wb") as file:
        np.savez(file, np.arange(9))
    before, checkpoints = mine.read_bytes(), Checkpoints(Path("out"), ORIGIN)
    if "mine" in name:
        assert checkpoints.newest().step == 1
    else:
        with pytest.raises(GlyphlineError, match=f"{name} would be replaced"):
            checkpoints.newest()
    checkpoints.remove()
    assert mine.read_bytes() == before


def test_a_released_checkpoint_gives_way():
    released("390598e")
    checkpoints = Checkpoints(Path("stopped"), ORIGIN)
    assert checkpoints.newest() is None
    checkpoints.remove()
    assert not checkpoints.folder.exists()
