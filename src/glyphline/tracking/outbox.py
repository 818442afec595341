"""Logging a training from a thread, so that a store that is slow or gone never holds it up.

What the store has not taken by the end is kept in a file, until the store is back.
"""

import base64
import logging
import threading
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import mlflow
from mlflow.exceptions import MlflowException
from pydantic import BaseModel

from glyphline.core.errors import GlyphlineError
from glyphline.core.progress import tracked
from glyphline.core.project import home
from glyphline.files.outputs import atomic_file, ignored_folder, remove_ignored_folder
from glyphline.files.stored import VersionedJson
from glyphline.tracking.run import Run, active_run, flat_params, now_ms
from glyphline.tracking.store import has_store, open_store, short_cause

log = logging.getLogger(__name__)

_UNSENT_FOLDER = "mlflow-unsent"

_Method = Literal["log_params", "log_metrics", "set_tags", "log_base64", "describe", "end"]

_SECONDS_BETWEEN_TRIES = 10
_SECONDS_OF_SILENCE = 20  # from the store, after which closing gives up


class Call(BaseModel, frozen=True):
    """A call of a method of `Run`, whose name is stored. Making it twice does no harm."""

    method: _Method
    arguments: tuple[Any, ...]

    def send(self, run: Run) -> None:
        try:
            getattr(run, self.method)(*self.arguments)
        except MlflowException as error:
            if error.error_code != "INVALID_PARAMETER_VALUE":
                raise
            # It would be refused every time, and must not hold up the rest.
            if (cause := short_cause(error)) not in run.refusals:
                run.refusals.add(cause)
                log.warning("MLflow refused part of the log: %s", cause)


class Outbox:
    """Calls go out in order. What the run had before, as when it is resumed, is not sent twice."""

    def __init__(self, run: Run, resumed: bool) -> None:
        self.run = run
        self.failing = False
        self._params, self._points = run.logged() if resumed else (set(), set())
        self._calls: deque[Call] = deque()
        self._files: dict[tuple[str, str], Call] = {}  # the newest of each, once one was refused
        self._transcript: dict[object, Call] = {}  # with only the newest of each file
        self._waiting = threading.Semaphore(0)
        self._closing, self._given_up = threading.Event(), False
        self._sender = threading.Thread(target=self._send_all, daemon=True)
        self._sender.start()

    def log_params(self, sections: Mapping[str, Any]) -> None:
        self._put("log_params", flat_params(sections))

    def log_metrics(self, metrics: Mapping[str, float], step: int = 0, time_ms: int = 0) -> None:
        self._put("log_metrics", dict(metrics), step, time_ms or now_ms())

    def set_tags(self, tags: Mapping[str, str]) -> None:
        self._put("set_tags", dict(tags))

    def log_file(self, name: str, content: bytes, folder: str | None = None) -> None:
        self._put("log_base64", name, base64.b64encode(content).decode(), folder)

    def describe(self, heading: str, line: str) -> None:
        self._put("describe", heading, line)

    def transcript(self) -> list[Call]:
        """Every call so far, sent or not, for a later process to `replay`."""
        return list(self._transcript.values())

    def replay(self, calls: Iterable[Call]) -> None:
        for call in calls:
            self._put(call.method, *call.arguments)

    def close(self, status: str, cause: str | None = None) -> None:
        """End the run. What the store does not take is kept for `glyphline send`."""
        self._put("end", status, cause, now_ms())
        self._closing.set()
        self._waiting.release()
        try:
            left = None
            while self._sender.is_alive() and left != (left := len(self._calls)):
                self._sender.join(_SECONDS_OF_SILENCE)
        finally:
            self._given_up = True
            if calls := [*self._calls.copy(), *self._files.copy().values()]:
                _keep_unsent(self.run, calls)

    def _put(self, method: _Method, *arguments: Any) -> None:
        call = Call(method=method, arguments=arguments)
        first, *rest = arguments
        if method == "log_base64":
            self._transcript[first, rest[-1]] = call
        elif method != "log_metrics" or not any(key.startswith("system/") for key in first):
            self._transcript[len(self._transcript)] = call
        if method == "log_params":
            first = {key: first[key] for key in first if key not in self._params}
        elif method == "log_metrics":
            first = {key: first[key] for key in first if (key, rest[0]) not in self._points}
            self._points.update((key, rest[0]) for key in first)
        if not first:
            return
        self._calls.append(Call(method=method, arguments=(first, *rest)))
        self._waiting.release()

    def _send_all(self) -> None:
        while self._waiting.acquire() and self._calls and not self._given_up:
            last_try = self._closing.is_set()
            if self._send(self._calls[0]):
                self._calls.popleft()
            elif last_try:
                return
            else:
                self._closing.wait(_SECONDS_BETWEEN_TRIES)
                self._waiting.release()
        with suppress(Exception):  # one more try
            for key in [] if self._given_up else list(self._files):
                self._files[key].send(self.run)
                del self._files[key]

    def _send_or_set_aside(self, call: Call) -> None:
        """Files go to a store of their own, whose refusal must not hold up the metrics."""
        if call.method != "log_base64":
            return call.send(self.run)
        if not self._files:
            try:
                return call.send(self.run)
            except Exception as error:
                self.run.client.get_run(self.run.id)  # which raises if all of MLflow is unreachable
                log.warning("MLflow's artifact store refuses files: %s", short_cause(error))
        name, _, folder = call.arguments
        self._files[name, folder] = call

    def _send(self, call: Call) -> bool:
        try:
            self._send_or_set_aside(call)
        except Exception as error:  # each kind of store and of artifact storage has its own
            if not self.failing:
                log.warning("Cannot log to MLflow for now: %s", short_cause(error))
            self.failing = True
            return False
        if self.failing:
            log.info("MLflow is back, so what it missed is being sent.")
        self.failing = False
        return True


class _UnsentLog(VersionedJson):
    WRITER = "train"

    format_version: int = 1
    run_id: str
    experiment: str
    calls: list[Call]


def send_all_unsent() -> list[str]:
    """Send the logs that are kept in this project, and return the ids of their runs."""
    if not (files := sorted((home() / _UNSENT_FOLDER).glob("[0-9a-f]" * 32 + ".json"))):
        return []
    sent = []
    if has_store():
        with open_store() as client:
            sent = [file.stem for file in files if send_unsent(client, file.stem)]
    if left := [file for file in files if file.stem not in sent]:
        raise GlyphlineError(
            f"Sent {len(sent)} of {len(files)} log(s): the store lacks the run of "
            f"{_UNSENT_FOLDER}/{left[0].name}. Set MLFLOW_TRACKING_URI as it was for that training."
        )
    return sent


def send_unsent(client: mlflow.MlflowClient, run_id: str) -> bool:
    """False if nothing is kept for that run, or the store does not have it."""
    if not (
        run_id.isalnum() and (file := _unsent_file(run_id)).is_file() and active_run(client, run_id)
    ):
        return False
    unsent = _UnsentLog.parse(file.read_bytes(), file)
    run = Run(client, run_id, unsent.experiment)
    files_last = sorted(unsent.calls, key=lambda call: call.method == "log_base64")
    for call in tracked(files_last, "sending", len(files_last)):
        call.send(run)
    discard_unsent(run_id)
    return True


def discard_unsent(run_id: str) -> None:
    if _UnsentLog.own(_unsent_file(run_id)):
        _unsent_file(run_id).unlink(missing_ok=True)
    remove_ignored_folder(home() / _UNSENT_FOLDER)


def _keep_unsent(run: Run, calls: list[Call]) -> None:
    try:
        ignored_folder(home() / _UNSENT_FOLDER)
        with atomic_file(_unsent_file(run.id), ".json", _UnsentLog.own) as path:
            _UnsentLog(run_id=run.id, experiment=run.experiment, calls=calls).write(path)
    except (OSError, GlyphlineError) as error:
        log.warning("Part of the log reached neither MLflow nor %s: %s", _UNSENT_FOLDER, error)
    else:
        advice = "When the store is back, run `glyphline send`."
        log.warning(
            "Part of the log did not reach MLflow, and is kept in %s. %s", _UNSENT_FOLDER, advice
        )


def _unsent_file(run_id: str) -> Path:
    return home() / _UNSENT_FOLDER / f"{run_id}.json"
