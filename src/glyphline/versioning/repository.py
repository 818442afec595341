"""The user's git and DVC repository: setting it up, and asking for its state."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from glyphline.core.errors import GlyphlineError

_DVC = (sys.executable, "-m", "dvc")

# The pipeline rewrites these as it runs, so they say nothing of the code that ran.
_PIPELINE_OUTPUTS = (":(exclude,glob)**/dvc.lock", ":(exclude,glob)**/metrics.json")


@dataclass(frozen=True)
class Revision:
    commit: str
    dirty: bool  # tracked files differ from the commit


def current_revision() -> Revision | None:
    """The working folder's. None without git, outside a repository, or before its first commit."""
    commit = git(Path(), "rev-parse", "HEAD").strip()
    # With --branch, a first line names the branch, and so shows that the command worked.
    options = "--porcelain", "--branch", "--untracked-files=no"
    status = git(Path(), "status", *options, *_PIPELINE_OUTPUTS).splitlines()
    return Revision(commit, dirty=len(status) > 1) if commit and status else None


def set_up(folder: Path) -> Iterator[str]:
    """Yields a line for each thing done."""
    git_top, dvc_top = _top(folder, ".git"), _top(folder, ".dvc")
    if dvc_top and (not git_top or dvc_top.is_relative_to(git_top)):
        return
    if not shutil.which("git"):
        raise GlyphlineError("DVC needs git, which is not installed. Install it, and try again.")
    if not git_top:
        _run(folder, "git", "init", "--quiet")
        yield "Set up git."
    _run(folder, *_DVC, "init", *(["--subdir"] if git_top not in (None, folder) else []))
    with (folder / ".dvc" / "config").open("a") as config:
        config.write("[core]\n    analytics = false\n    check_update = false\n")
    yield "Set up DVC, with its analytics off."


def check_tracked(folder: Path, name: str) -> None:
    """DVC refuses a pipeline that git ignores."""
    if git(folder, "check-ignore", name):
        raise GlyphlineError(
            f"Git ignores {name} here, and DVC needs it tracked. Change .gitignore, or run init "
            "elsewhere."
        )


def git(folder: Path, *arguments: str) -> str:
    """What it prints. Nothing if it fails, as it does outside a repository."""
    if not shutil.which("git"):
        return ""
    literal = {"GIT_LITERAL_PATHSPECS": "1"} if "--" in arguments else {}
    done = subprocess.run(
        ["git", *arguments], cwd=folder, env=os.environ | literal, capture_output=True
    )
    return "" if done.returncode else os.fsdecode(done.stdout)


def is_up_to_date(dvc_file: Path) -> bool:
    command = (*_DVC, "status", "--quiet", "--", dvc_file.name)
    return subprocess.run(command, cwd=dvc_file.parent, capture_output=True).returncode == 0


def add_lines(path: Path, lines: list[str]) -> list[str]:
    """Appends those that the file lacks, and returns them."""
    present = path.read_bytes() if path.exists() else b""
    known = set(map(os.fsdecode, present.splitlines()))
    if lacking := [line for line in dict.fromkeys(lines) if line not in known]:
        start = b"\n" if present and not present.endswith(b"\n") else b""
        path.parent.mkdir(exist_ok=True)
        with path.open("ab") as file:
            file.write(start + os.fsencode("".join(f"{line}\n" for line in lacking)))
    return lacking


def _top(folder: Path, mark: str) -> Path | None:
    return next((top for top in (folder, *folder.parents) if (top / mark).exists()), None)


def _run(folder: Path, *command: str) -> None:
    environment = {**os.environ, "DVC_NO_ANALYTICS": "1"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        name = "git" if command[0] == "git" else "dvc"
        raise GlyphlineError(f"`{name} init` failed: {' '.join(done.stderr.split())}")
