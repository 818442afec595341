"""Loading an HTTP server with a client that has a core of its own. It needs Linux and two cores."""

import asyncio
import os
import re
import socket
import subprocess
import time
import urllib.request
from collections.abc import Sequence
from contextlib import suppress
from itertools import cycle
from typing import NamedTuple

import psutil

_CLIENTS, _SECONDS = 8, 10


class Load(NamedTuple):
    start_seconds: float
    requests_a_second: float
    megabytes: float  # resident, in the server's processes together


def server_cores() -> int:
    return len(os.sched_getaffinity(0)) - 1


def measure(command: Sequence[str], route: str, kind: str, bodies: Sequence[bytes]) -> Load:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    head = f"POST {route} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nContent-Type: {kind}\r\n"
    requests = [f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body for body in bodies]
    started, quiet = time.perf_counter(), subprocess.DEVNULL
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[: server_cores()])  # which the server inherits
    server = psutil.Popen([*command, "--port", str(port)], stdout=quiet, stderr=quiet)
    try:
        os.sched_setaffinity(0, cores[-1:])
        while not _is_up(port):
            assert server.poll() is None, command
            time.sleep(0.05)
        start_seconds = time.perf_counter() - started
        rate = asyncio.run(_rate(port, requests))
        processes = server, *server.children(recursive=True)
        return Load(start_seconds, rate, sum(each.memory_info().rss for each in processes) / 1e6)
    finally:
        os.sched_setaffinity(0, cores)
        for process in (*server.children(recursive=True), server):
            process.kill()
        server.wait()


def _is_up(port: int) -> bool:
    with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5):
        return True
    return False


async def _rate(port: int, requests: Sequence[bytes]) -> float:
    waiting, started = cycle(requests), time.perf_counter()

    async def client() -> int:
        (answers, sender), count = await asyncio.open_connection("127.0.0.1", port), 0
        while time.perf_counter() - started < _SECONDS:
            sender.write(next(waiting))
            head = await answers.readuntil(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 200"), head
            await answers.readexactly(int(re.findall(rb"(?i)content-length: (\d+)", head)[0]))
            count += 1
        sender.close()
        return count

    counts = await asyncio.gather(*(client() for _ in range(_CLIENTS)))
    return sum(counts) / (time.perf_counter() - started)
