"""The store: MLFLOW_TRACKING_URI if that is set, or else `mlflow.db` in the project's folder."""

import os
import re
import sqlite3
import textwrap
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from urllib.parse import unquote

import mlflow
from filelock import FileLock
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError  # MLflow lets these through

from glyphline.core.errors import GlyphlineError
from glyphline.core.project import home, relative
from glyphline.tracking import home as local
from glyphline.tracking.home import STORE_FILE, is_misread_in_a_uri

_URI = "MLFLOW_TRACKING_URI"
_SQLITE = "sqlite:///"
_DATABASE = re.compile(r"(sqlite|postgresql|mysql|mssql)\b")
_SECRET_NAME = re.compile(r"MLFLOW_TRACKING_(PASSWORD|TOKEN)|AWS_(SECRET|SESSION)\w+|\w+_TOKEN")
_SHORTEST_SECRET = 4  # a shorter one is also part of ordinary words


@contextmanager
def open_store() -> Iterator[mlflow.MlflowClient]:
    named, uri = os.environ.get(_URI), store_uri()
    try:
        try:
            with taking_turns():  # two processes that both create the tables would ruin them
                mlflow.set_tracking_uri(uri)
                with local.created_whole(home()) if _is_local() else nullcontext():
                    client = mlflow.MlflowClient(uri)
                if _is_local():
                    local.follow_move(home())
            yield client
        finally:
            mlflow.set_tracking_uri(None)  # type: ignore[arg-type]  # also out of the environment
            if named:
                os.environ[_URI] = named
    except (MlflowException, SQLAlchemyError, sqlite3.Error) as error:
        where = f"the store in {_URI}" if named else STORE_FILE
        raise GlyphlineError(f"MLflow failed with {where}: {short_cause(error)}") from error


def store_uri() -> str:
    named = os.environ.get(_URI) or _SQLITE + STORE_FILE
    file = named.removeprefix(_SQLITE)
    if file == named or file == ":memory:" or is_misread_in_a_uri(Path(file)):
        return named
    # MLflow caches stores by URI, so the path is absolute, unless a URI would misread it.
    path = home() / file
    return _SQLITE + (relative(path) if is_misread_in_a_uri(path) else path).as_posix()


def has_store() -> bool:
    return bool(os.environ.get(_URI)) or (home() / STORE_FILE).is_file()


@contextmanager
def taking_turns() -> Iterator[None]:
    """With other processes that use the local store. A server sees to its own."""
    with ExitStack() as held:
        if _is_local():
            with suppress(OSError):  # a store that cannot be written can still be read
                held.enter_context(FileLock(home() / f"{STORE_FILE}.lock"))
        yield


def create_experiment(client: mlflow.MlflowClient, name: str) -> str:
    """Without a server, MLflow would keep its artifacts below the working folder."""
    lasting, place = home() / local.ARTIFACTS, None
    if _DATABASE.match(store_uri()) and (home() != Path.cwd() or is_misread_in_a_uri(lasting)):
        place = local.location(lasting / uuid.uuid4().hex[:8])
    tags = {"mlflow.experimentKind": "custom_model_development"}  # and not GenAI
    return str(client.create_experiment(name, place, tags))


def short_cause(error: BaseException) -> str:
    """Without any credential, as it goes to logs and tags."""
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
    if login := re.search(r"://[^:/]*:(.+)@", os.environ.get(_URI, "")):
        # A password with a bare `/`, `?` or `#` is taken apart, and quoted in pieces.
        found += [login[1], unquote(login[1]), *re.split(r"[/?#@]", login[1])]
    return sorted((s for s in found if len(s) >= _SHORTEST_SECRET), key=len, reverse=True)


def _is_local() -> bool:
    uri = store_uri()
    own = (home() / STORE_FILE).resolve()
    return uri.startswith(_SQLITE) and Path(uri.removeprefix(_SQLITE)).resolve() == own
