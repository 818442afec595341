"""Opening MLflow's store: MLFLOW_TRACKING_URI if that is set, or else the project's `mlflow.db`.

The local store is also repaired here, if its creation was cut short or the project has been moved.
"""

import json
import logging
import os
import re
import sqlite3
import textwrap
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from urllib.parse import unquote

import mlflow
from filelock import FileLock
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.uri import is_local_uri
from sqlalchemy.exc import SQLAlchemyError  # MLflow lets these through

from glyphline.core.errors import GlyphlineError
from glyphline.core.project import home, relative

log = logging.getLogger(__name__)

STORE_FILE = "mlflow.db"

_ARTIFACTS_FOLDER = "mlruns"
_PATH_COLUMNS = (
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
    ("model_versions", "source"),
)

_URI_VARIABLE = "MLFLOW_TRACKING_URI"
_SQLITE = "sqlite:///"
_DATABASE = re.compile(r"(sqlite|postgresql|mysql|mssql)\b")
_SECRET_NAME = re.compile(r"MLFLOW_TRACKING_(PASSWORD|TOKEN)|AWS_(SECRET|SESSION)\w+|\w+_TOKEN")
_MIN_SECRET_LENGTH = 4  # a shorter one is also part of ordinary words


@contextmanager
def open_store() -> Iterator[mlflow.MlflowClient]:
    named, uri = os.environ.get(_URI_VARIABLE), store_uri()
    try:
        try:
            with store_lock():  # two processes that both create the tables would ruin them
                mlflow.set_tracking_uri(uri)
                with _created_atomically(home()) if _is_local() else nullcontext():
                    client = mlflow.MlflowClient(uri)
                if _is_local():
                    _follow_move(home())
            yield client
        finally:
            mlflow.set_tracking_uri(None)  # type: ignore[arg-type]  # also out of the environment
            if named:
                os.environ[_URI_VARIABLE] = named
    except (MlflowException, SQLAlchemyError, sqlite3.Error) as error:
        where = f"the store in {_URI_VARIABLE}" if named else STORE_FILE
        raise GlyphlineError(f"MLflow failed with {where}: {short_cause(error)}") from error


def store_uri() -> str:
    named = os.environ.get(_URI_VARIABLE) or _SQLITE + STORE_FILE
    file = named.removeprefix(_SQLITE)
    if file == named or file == ":memory:" or _is_misread_in_a_uri(Path(file)):
        return named
    # MLflow caches stores by URI, so the path is absolute, unless a URI would misread it.
    path = home() / file
    return _SQLITE + (relative(path) if _is_misread_in_a_uri(path) else path).as_posix()


def has_store() -> bool:
    return bool(os.environ.get(_URI_VARIABLE)) or (home() / STORE_FILE).is_file()


@contextmanager
def store_lock() -> Iterator[None]:
    """Keeps out other processes that use the local store. A server does its own locking."""
    with ExitStack() as held:
        if _is_local():
            with suppress(OSError):  # a store that cannot be written can still be read
                held.enter_context(FileLock(home() / f"{STORE_FILE}.lock"))
        yield


def create_experiment(client: mlflow.MlflowClient, name: str) -> str:
    """Without a server, MLflow would keep its artifacts below the working folder."""
    lasting, place = home() / _ARTIFACTS_FOLDER, None
    if _DATABASE.match(store_uri()) and (home() != Path.cwd() or _is_misread_in_a_uri(lasting)):
        place = _artifact_location(lasting / uuid.uuid4().hex[:8])
    tags = {"mlflow.experimentKind": "custom_model_development"}  # and not GenAI
    return str(client.create_experiment(name, place, tags))


def short_cause(error: BaseException) -> str:
    """The error in one line, without any credential, as it goes to logs and tags."""
    cause = str(error)
    cause = re.sub(r"^\(raised as a result of .*\n", "", cause)  # SQLAlchemy's preface
    for secret in _secrets():
        cause = cause.replace(secret, "***")
    cause = re.sub(r"(?<=://)[^/\s]*@|(?<=[\w/])\?\S+=\S*", "", cause)  # a URL's login and query
    return textwrap.shorten(cause.partition(" with exception")[0].partition("\n")[0], 300)


def is_absence(error: MlflowException) -> bool:
    return bool(error.error_code == "RESOURCE_DOES_NOT_EXIST")


def _secrets() -> list[str]:
    found = [value for name, value in os.environ.items() if _SECRET_NAME.fullmatch(name)]
    if login := re.search(r"://[^:/]*:(.+)@", os.environ.get(_URI_VARIABLE, "")):
        # A password with a bare `/`, `?` or `#` is taken apart, and quoted in pieces.
        found += [login[1], unquote(login[1]), *re.split(r"[/?#@]", login[1])]
    return sorted((s for s in found if len(s) >= _MIN_SECRET_LENGTH), key=len, reverse=True)


def _is_local() -> bool:
    uri = store_uri()
    own = (home() / STORE_FILE).resolve()
    return uri.startswith(_SQLITE) and Path(uri.removeprefix(_SQLITE)).resolve() == own


def _is_misread_in_a_uri(path: Path) -> bool:
    return not set("%?#").isdisjoint(str(path))


def _artifact_location(path: Path) -> str:
    return path.as_uri() if _is_misread_in_a_uri(path) else path.as_posix()


@contextmanager
def _created_atomically(folder: Path) -> Iterator[None]:
    """Wraps opening the store. MLflow cannot finish one whose creation was cut short."""
    file, unfinished = folder / STORE_FILE, folder / f"{STORE_FILE}.unfinished"
    if _is_marker(unfinished) and not _has_runs(file):
        for part in file, folder / f"{STORE_FILE}-journal":
            part.unlink(missing_ok=True)
    if not file.exists():
        unfinished.touch()
    yield
    if _is_marker(unfinished):
        unfinished.unlink()


def _is_marker(path: Path) -> bool:
    return path.is_file() and not path.stat().st_size


def _has_runs(file: Path) -> bool:
    with closing(sqlite3.connect(file)) as store:
        table = store.execute("SELECT 1 FROM sqlite_master WHERE name = 'runs'").fetchone()
        return bool(table and store.execute("SELECT 1 FROM runs").fetchone())


def _follow_move(folder: Path) -> None:
    """MLflow stores absolute paths. Point those of the project's own artifacts at `folder`.

    A place that the user chose for them elsewhere stays as it is. This writes to MLflow's tables,
    as it has no call that changes a location, and makes a relative one absolute when it is given.
    """
    with closing(sqlite3.connect(folder / STORE_FILE, timeout=30)) as store, store:

        def elsewhere(table: str, column: str) -> list[tuple[str, Path, str]]:
            """Each stored value, with the project folder that it names and its place in that."""
            found = []
            for (stored,) in store.execute(f"SELECT DISTINCT {column} FROM {table}").fetchall():
                start, mark, inner = (stored or "").rpartition(f"/{_ARTIFACTS_FOLDER}/")
                if mark and start != _artifact_location(folder) and is_local_uri(stored):
                    found.append((stored, Path(local_file_uri_to_path(start)), mark[1:] + inner))
            return found

        def repoint(table: str, column: str, stored: str, place: str) -> None:
            update = f"UPDATE {table} SET {column} = ? WHERE {column} = ?"
            store.execute(update, (f"{_artifact_location(folder)}/{place}", stored))

        query = "SELECT DISTINCT artifact_location FROM experiments JOIN runs USING (experiment_id)"
        used = {stored for (stored,) in store.execute(query)}
        for stored, old, place in elsewhere("experiments", "artifact_location"):
            unused = stored not in used and not os.path.lexists(old / _ARTIFACTS_FOLDER)
            if unused or (folder / place).is_dir() or os.path.lexists(old / STORE_FILE):
                repoint("experiments", "artifact_location", stored, place)
        olds = set[Path]()
        for table, column in _PATH_COLUMNS:
            for stored, old, place in elsewhere(table, column):
                came_along = folder.joinpath(*place.split("/")[:2]).is_dir()  # its experiment
                if (folder / place).exists() or (came_along and not os.path.lexists(old / place)):
                    repoint(table, column, stored, place)
                    olds.add(old)
        _repoint_datasets(store, olds, folder)
    if olds:
        log.info("The project has moved: %s now finds its artifacts here.", STORE_FILE)


def _repoint_datasets(store: sqlite3.Connection, olds: set[Path], folder: Path) -> None:
    """Those whose records lay in one of the project's `olds` folders."""
    query = "SELECT DISTINCT dataset_source FROM datasets WHERE dataset_source_type = 'local'"
    for (stored,) in store.execute(query).fetchall() if olds else ():
        with suppress(ValueError, KeyError, TypeError, StopIteration):  # another program's
            path = Path(json.loads(stored)["uri"])
            old = next(filter(path.is_relative_to, olds))
            source = json.dumps({"uri": str(folder / path.relative_to(old))})
            update = "UPDATE datasets SET dataset_source = ? WHERE dataset_source = ?"
            store.execute(update, (source, stored))
