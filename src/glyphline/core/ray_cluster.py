"""Running a function on a Ray cluster, which does the scheduling and the retries."""

import ctypes
import logging
import os
import secrets
import site
import socket
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TextIO, TypeVar
from urllib.parse import urlsplit

from glyphline.core.environment import with_variables
from glyphline.core.errors import GlyphlineError

A = TypeVar("A")
B = TypeVar("B")
K = TypeVar("K")

log = logging.getLogger(__name__)

LOCAL = "local"

_SECONDS_TO_ANSWER, _SECONDS_BETWEEN_WARNINGS = 5, 60
_TASKS_PER_CORE, _MAX_TASKS = 3, 128  # in flight, which bounds the driver's memory
_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_DISABLE_IMPORT_WARNING": "1"}
# Otherwise Ray would retry for minutes at a port where something else listens.
_SHORT_TIMEOUTS = {"RAY_py_gcs_connect_timeout_s": "5", "RAY_NUM_REDIS_GET_RETRIES": "1"}


class Cluster:
    def __init__(self, ray: Any) -> None:
        self._ray, self._task = ray, ray.remote(_run)
        if not (cores := int(ray.cluster_resources().get("CPU", 0))):
            log.warning("The Ray cluster has no CPU yet. Waiting for one.")
        self._ahead = min(_TASKS_PER_CORE * max(cores, 1), _MAX_TASKS)

    def map(
        self, function: Callable[..., B], tasks: Iterable[tuple[K, A]], *shared: object
    ) -> Iterator[tuple[K, B]]:
        """`function(argument, *shared)` for each, in order. Each task's `K` stays here."""
        stored, release = [self._ray.put(each) for each in shared], version("glyphline")
        running: deque[tuple[K, Any]] = deque()
        for kept, argument in tasks:
            running.append((kept, self._task.remote(release, function, argument, *stored)))
            if len(running) >= self._ahead:
                yield self._result(*running.popleft())
        while running:
            yield self._result(*running.popleft())

    def _result(self, kept: K, reference: Any) -> tuple[K, Any]:
        ray = self._ray
        while not ray.wait([reference], timeout=_SECONDS_BETWEEN_WARNINGS)[0]:
            log.warning("Ray has given no result for a minute. Check that a CPU is free.")
        try:
            return kept, ray.get(reference)
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), GlyphlineError):
                raise GlyphlineError(str(cause)) from error
            last_line = str(cause or error).strip().splitlines()[-1][:300]
            raise GlyphlineError(
                f"A Ray task failed: {last_line} Check that each machine has this version of "
                "glyphline, and enough memory."
            ) from error


class _OwnOutput:
    """Sends what Ray's threads print, such as that a worker died, away from our results."""

    def __init__(self, results: TextIO) -> None:
        self._results, self._thread = results, threading.current_thread()

    def __getattr__(self, name: str) -> Any:
        own = threading.current_thread() is self._thread
        return getattr(self._results if own else sys.stderr, name)


def check_reach(paths: Iterable[str]) -> None:
    """Check, on a worker, that it can see the files that the driver has seen."""
    for path in paths:
        if not os.path.exists(path):  # noqa: PTH110  # it runs for each image
            raise GlyphlineError(
                f"The Ray worker on {socket.gethostname()} cannot reach {path}. Mount the images "
                "at that path on every machine, or for `convert`, give a zip."
            )


@contextmanager
def connected(address: str | None) -> Iterator[Cluster | None]:
    if address is None:
        yield None
        return
    if not find_spec("ray"):
        raise GlyphlineError(
            "--ray needs glyphline[ray]. In glyphline's folder, run `pip install '.[ray]'`."
        )
    with ExitStack() as held:
        held.enter_context(with_variables(_QUIET))
        if address == LOCAL:
            held.enter_context(private_node())
        else:
            _check_listening(address)
            held.enter_context(with_variables(_SHORT_TIMEOUTS))
        import ray

        held.enter_context(redirect_stdout(_OwnOutput(sys.stdout)))
        held.callback(ray.shutdown)
        options: dict[str, Any] = {"include_dashboard": False} if address == LOCAL else {}
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **options)
        except Exception as error:  # Ray raises many kinds here
            cause = str(error).strip().partition("\n")[0][:300]
            raise GlyphlineError(f"Cannot use Ray at {address}: {cause}") from error
        if address != LOCAL:
            held.callback(_stop_replying, ray)
        yield Cluster(ray)


@contextmanager
def private_node() -> Iterator[None]:
    """Ray that is started within this listens on loopback, wants a token, and calls nobody.

    Even with its statistics off, it asks the clouds' metadata addresses where it runs, unless the
    home folder says so. Hence a home of its own, which also keeps its files out of the user's.
    """
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        variables = {"HOME": home, "USERPROFILE": home, "PYTHONUSERBASE": site.getuserbase()}
        variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        with with_variables(_QUIET | variables | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}):
            yield


def _stop_replying(ray: Any) -> None:
    """Joins the threads that answer other nodes, for the rest of this process.

    In Ray 2.61, `ray.shutdown` gives them a last reply to send and then frees what they need for
    it, which can crash a finished command on a busy machine. Ray has no Python call to join them.
    """
    with suppress(AttributeError):  # a build that does not export it
        ctypes.CDLL(ray._raylet.__file__)._ZN3ray3rpc23DrainServerCallExecutorEv()


def _check_listening(address: str) -> None:
    if address == "auto":  # the cluster that this machine is a node of
        return
    try:
        parts = urlsplit(f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), _SECONDS_TO_ANSWER).close()
    except ValueError:
        raise GlyphlineError(f"--ray takes local, auto or HOST:PORT, not {address}.") from None
    except OSError as error:
        raise GlyphlineError(
            f"No Ray cluster answers at {address}: {error.strerror or 'timed out'}. Start one with "
            "`ray start --head`, or give --ray local."
        ) from error


def _run(release: str, function: Callable[..., B], *arguments: object) -> B:
    if (own := version("glyphline")) != release:
        raise GlyphlineError(f"{socket.gethostname()} has glyphline {own}, and needs {release}.")
    return function(*arguments)
