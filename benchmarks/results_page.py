"""Writing measured tables into docs/results.md, with the commit and the machine."""

import os
import platform
import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import typer
from photos import markdown

Table = Iterable[Sequence[str]]

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/results.md"


def clean_commit() -> str:
    if _git("status", "--porcelain", "--untracked-files=no", "src", "stages", "benchmarks"):
        raise typer.BadParameter("Commit your changes first, so that the tables can name a commit.")
    return _git("rev-parse", "--short", "HEAD")


def print_tables(tables: Mapping[str, Table]) -> None:
    for heading, table in tables.items():
        print(f"\n{heading}\n\n{markdown(table)}")


def write_results(tables: Mapping[str, Table], commit: str) -> None:
    """Each replaces the first table under its heading."""
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor, cores = named[1] if named else platform.machine(), len(os.sched_getaffinity(0))
    method = [
        ["Commit", "Processor", "Cores", "Python"],
        ["---"] * 4,
        [f"`{commit}`", processor, str(cores), platform.python_version()],
    ]
    page = PAGE.read_text(encoding="utf-8")
    for heading, table in {**tables, "Method": method}.items():
        above, found, below = page.partition(f"\n## {heading}\n")
        old = re.search(r"(^\|.*\n)+", below, re.MULTILINE)
        assert old, f"{PAGE} has no table under {heading}"
        page = above + found + below.replace(old[0], markdown(table) + "\n", 1)
    PAGE.write_text(page, encoding="utf-8")


def _git(*arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True).strip()
