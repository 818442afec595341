"""Running an application on a port."""

import asyncio
import errno
import logging
import os
import socket

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from glyphline.core.errors import GlyphlineError

log = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"

_SECONDS_TO_FINISH = 30  # for requests in flight, once the server is told to stop
_MAX_HEADER_BYTES = 2**16
_SECONDS_TO_ASK = 10  # for a connection to send a request's headers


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


class _Connection(HttpToolsProtocol):
    """Bounds the time and the size of a request's headers.

    Uvicorn's own timer starts only after an answer, and any byte stops it.
    """

    _header_bytes: int | None = 0  # None in a body

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(_SECONDS_TO_ASK, self._close_if_idle)

    def data_received(self, data: bytes) -> None:
        if self._header_bytes is not None:
            self._header_bytes += len(data)
        super().data_received(data)
        if (self._header_bytes or 0) > _MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response("The request's headers are too long.")

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._timer.cancel()
        self._timer = self.loop.call_later(_SECONDS_TO_ASK, self._close_if_idle)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _close_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.abort()


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if count := len(self.server_state.tasks):
            log.info("Finishing %d request(s). A second Ctrl-C drops them.", count)
        await super().shutdown(sockets)


def _is_no_cancellation(record: logging.LogRecord) -> bool:
    """A request that is dropped on stopping needs no trace."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))


def run_until_stopped(app: ASGIApp, listener: socket.socket) -> None:
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        lifespan="off",
        http=_Connection,
        ws="none",
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    logging.getLogger("uvicorn.error").addFilter(_is_no_cancellation)
    try:
        _Server(config).run([listener])
    except KeyboardInterrupt:  # the usual way to stop it, raised again once it has
        return
