import subprocess
import sys
from pathlib import Path

import pytest
from support import image_folder, snapshot, succeeds

from glyphline.files.outputs import atomic_directory
from glyphline.records.manifest import Manifest


@pytest.mark.slow
@pytest.mark.parametrize(
    ("victim", "calls", "kept"),
    [
        ("records.shards:ShardWriter.write", 20, "old"),
        ("records.manifest:Manifest.save", 1, "old"),
        ("files.outputs:Path.rename", 1, "old"),  # between the two renames
        ("files.outputs:Path.rename", 2, "new"),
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
    with pytest.raises(KeyboardInterrupt), atomic_directory(Path("out"), Manifest.own_files):
        raise KeyboardInterrupt
    assert snapshot("out") == snapshot(kept)
    succeeds(line)
    assert snapshot("out") == snapshot("new")
    assert not list(Path().glob(".*"))
