"""The git commit of the folder that a stage runs in."""

import subprocess
from dataclasses import dataclass

# The pipeline rewrites these as it runs, so they say nothing of the code that ran.
_PIPELINE_OUTPUTS = (":(exclude,glob)**/dvc.lock", ":(exclude,glob)**/metrics.json")


@dataclass(frozen=True)
class Revision:
    commit: str
    dirty: bool  # tracked files differ from the commit


def current_revision() -> Revision | None:
    """None without git, outside a repository, or before its first commit."""
    try:
        commit = _git("rev-parse", "HEAD")
        changes = _git("status", "--porcelain", "--untracked-files=no", "--", *_PIPELINE_OUTPUTS)
    except (OSError, subprocess.CalledProcessError):
        return None
    return Revision(commit, dirty=bool(changes))


def _git(*arguments: str) -> str:
    done = subprocess.run(["git", *arguments], capture_output=True, check=True)
    return done.stdout.decode(errors="replace").strip()
