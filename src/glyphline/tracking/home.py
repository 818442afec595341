"""The folder that the local store lies in, and following it when it moves."""

import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.uri import is_local_uri

log = logging.getLogger(__name__)

STORE_FILE, ARTIFACTS = "mlflow.db", "mlruns"

_PATHS = (
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
    ("model_versions", "source"),
)


def is_misread_in_a_uri(path: Path) -> bool:
    return not set("%?#").isdisjoint(str(path))


def location(path: Path) -> str:
    return path.as_uri() if is_misread_in_a_uri(path) else path.as_posix()


@contextmanager
def created_whole(folder: Path) -> Iterator[None]:
    """Around opening the store. MLflow cannot finish one whose creation was cut short."""
    file, unfinished = folder / STORE_FILE, folder / f"{STORE_FILE}.unfinished"
    if _is_mark(unfinished) and not _has_runs(file):
        for part in file, folder / f"{STORE_FILE}-journal":
            part.unlink(missing_ok=True)
    if not file.exists():
        unfinished.touch()
    yield
    if _is_mark(unfinished):
        unfinished.unlink()


def _is_mark(path: Path) -> bool:
    return path.is_file() and not path.stat().st_size


def _has_runs(file: Path) -> bool:
    with closing(sqlite3.connect(file)) as store:
        table = store.execute("SELECT 1 FROM sqlite_master WHERE name = 'runs'").fetchone()
        return bool(table and store.execute("SELECT 1 FROM runs").fetchone())


def follow_move(folder: Path) -> None:
    """MLflow stores absolute paths. Point those of the project's own artifacts at `folder`.

    A place that the user chose for them elsewhere stays as it is. This writes to MLflow's tables,
    as it has no call that changes a location, and makes a relative one absolute when it is given.
    """
    with closing(sqlite3.connect(folder / STORE_FILE, timeout=30)) as store, store:

        def elsewhere(table: str, column: str) -> list[tuple[str, Path, str]]:
            """Each stored value, with the project folder that it names and its place in that."""
            found = []
            for (stored,) in store.execute(f"SELECT DISTINCT {column} FROM {table}").fetchall():
                start, mark, inner = (stored or "").rpartition(f"/{ARTIFACTS}/")
                if mark and start != location(folder) and is_local_uri(stored):
                    found.append((stored, Path(local_file_uri_to_path(start)), mark[1:] + inner))
            return found

        def repoint(table: str, column: str, stored: str, place: str) -> None:
            update = f"UPDATE {table} SET {column} = ? WHERE {column} = ?"
            store.execute(update, (f"{location(folder)}/{place}", stored))

        query = "SELECT DISTINCT artifact_location FROM experiments JOIN runs USING (experiment_id)"
        used = {stored for (stored,) in store.execute(query)}
        for stored, old, place in elsewhere("experiments", "artifact_location"):
            unused = stored not in used and not os.path.lexists(old / ARTIFACTS)
            if unused or (folder / place).is_dir() or os.path.lexists(old / STORE_FILE):
                repoint("experiments", "artifact_location", stored, place)
        moved = False
        for table, column in _PATHS:
            for stored, old, place in elsewhere(table, column):
                came_along = folder.joinpath(*place.split("/")[:2]).is_dir()  # its experiment
                if (folder / place).exists() or (came_along and not os.path.lexists(old / place)):
                    repoint(table, column, stored, place)
                    moved = True
    if moved:
        log.info("The project has moved: %s now finds its artifacts here.", STORE_FILE)
