"""Logging a training from a thread, so that a store that is slow or gone never holds it up."""

import base64
import logging
import threading
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from glyphline.tracking.run import Run, flat_params, now_ms
from glyphline.tracking.store import short_cause
from glyphline.tracking.unsent import Call, Method, keep_unsent

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_TRIES = 10
_SECONDS_OF_SILENCE = 20  # from the store, after which closing gives up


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
                keep_unsent(self.run, calls)

    def _put(self, method: Method, *arguments: Any) -> None:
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
                self.run.client.get_run(self.run.id)  # which raises if all of MLflow is away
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
            log.info("MLflow is back, and gets what it missed.")
        self.failing = False
        return True
