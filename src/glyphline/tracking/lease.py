"""One command at a time for a registered model's name, on any store.

MLflow cannot set an alias only if it is unchanged. But only one client can create a given name.
"""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import mlflow
from mlflow.exceptions import MlflowException

from glyphline.tracking.store import is_absence

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_SIGNS, _SECONDS_OF_SILENCE, _SECONDS_BETWEEN_LOOKS = 5, 60, 0.5
_DESCRIPTION = "A `glyphline register` is running. This entry goes when it ends."


@contextmanager
def sole_use(client: mlflow.MlflowClient, name: str) -> Iterator[None]:
    _take(client, lease := f"{name}.registering")
    done = threading.Event()

    def give_signs() -> None:
        while not done.wait(_SECONDS_BETWEEN_SIGNS):
            with suppress(MlflowException):
                client.update_registered_model(lease, _DESCRIPTION)

    (signs := threading.Thread(target=give_signs, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        signs.join()
        with suppress(MlflowException):  # the next command takes it over
            client.delete_registered_model(lease)


def _take(client: mlflow.MlflowClient, lease: str) -> None:
    """Silence is timed here, as the server's clock may differ."""
    last_sign, since = None, time.monotonic()
    while True:
        try:
            client.create_registered_model(lease, description=_DESCRIPTION)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        else:
            return
        if last_sign is None:
            log.info("Waiting for another `register`, or for a minute if that was killed.")
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        try:
            if last_sign != (
                last_sign := client.get_registered_model(lease).last_updated_timestamp
            ):
                since = time.monotonic()
            elif time.monotonic() - since > _SECONDS_OF_SILENCE:
                client.delete_registered_model(lease)
        except MlflowException as error:
            if not is_absence(error):
                raise
