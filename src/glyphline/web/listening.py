"""Running an application on a port."""

import errno
import os
import socket

import uvicorn
from starlette.types import ASGIApp

from glyphline.core.errors import GlyphlineError

LOOPBACK = "127.0.0.1"

_SECONDS_TO_FINISH = 30  # for requests in flight, once the server is told to stop


def listen(host: str, port: int) -> tuple[socket.socket, str]:
    """The socket, and its address for a browser. Port 0 is any free one."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise GlyphlineError(f"Port {port} is in use. Choose another with --port.") from error
        cause = os.strerror(number) if (number := error.errno or 0) > 0 else "no such address"
        raise GlyphlineError(f"Cannot listen on {host}, port {port}: {cause}.") from error
    # Connections inherit it. Without it, each answer waits some 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    name = f"[{host}]" if ":" in host else host
    return listener, f"http://{name}:{listener.getsockname()[1]}"


def run_until_stopped(app: ASGIApp, listener: socket.socket) -> None:
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    try:
        uvicorn.Server(config).run([listener])
    except KeyboardInterrupt:  # the usual way to stop it, raised again once it has
        return
