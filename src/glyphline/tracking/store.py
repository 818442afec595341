"""The store: MLFLOW_TRACKING_URI if that is set, or else `mlflow.db` in the working folder."""

import os
import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import mlflow
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError  # MLflow lets these through

from glyphline.errors import GlyphlineError

STORE_FILE = "mlflow.db"


@contextmanager
def open_store() -> Iterator[mlflow.MlflowClient]:
    named = os.environ.get("MLFLOW_TRACKING_URI")
    uri = named or _local_uri()
    try:
        mlflow.set_tracking_uri(uri)
        yield mlflow.MlflowClient(uri)
    except (MlflowException, SQLAlchemyError) as error:
        where = "the store in MLFLOW_TRACKING_URI" if named else STORE_FILE
        raise GlyphlineError(f"MLflow failed with {where}: {short_cause(error)}") from error
    finally:
        if not named:
            mlflow.set_tracking_uri(None)  # type: ignore[arg-type]  # also out of the environment


def has_store() -> bool:
    return bool(os.environ.get("MLFLOW_TRACKING_URI")) or Path(STORE_FILE).is_file()


def short_cause(error: BaseException) -> str:
    cause = re.sub(r"(?<=://)[^/\s]*@", "", str(error))  # a URL may hold a password
    return textwrap.shorten(cause.partition(" with exception")[0].partition("\n")[0], 300)


def is_absence(error: MlflowException) -> bool:
    return bool(error.error_code == "RESOURCE_DOES_NOT_EXIST")


def _local_uri() -> str:
    # MLflow caches stores by URI, so the path is absolute, unless a URI would misread it.
    path = Path(STORE_FILE).resolve().as_posix()
    return f"sqlite:///{STORE_FILE if set(path) & set('%?#') else path}"
