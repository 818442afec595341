"""A web application that answers only its own pages, and programs."""

import asyncio
import hmac
import mimetypes
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from glyphline.core.errors import GlyphlineError

_LOOPBACK_HOST = re.compile(r"(127(\.\d+){3}|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
# Windows's registry often says otherwise, and a browser then refuses the file.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_SECONDS_TO_UPLOAD, _SECONDS_OF_SILENCE = 60, 10
_MAX_HELD_BYTES, _SMALL_BYTES = 256 * 10**6, 10**6  # of all uploads; of one that always gets in
_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'; base-uri 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"same-origin"),  # an address may hold a token
    (b"cache-control", b"no-cache"),
]


def new_app(pages: Path, max_bytes: int, any_host: bool = False, **options: Any) -> FastAPI:
    """Serves `index.html` from `pages`. An error is JSON with `error`."""
    # FastAPI's own pages of documentation load their scripts from outside.
    options |= {"docs_url": None, "redoc_url": None}
    options["telemetry"] = {"tracing": False, "metrics": False, "logs": False}
    app = FastAPI(version=version("glyphline"), **options)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=max_bytes)
    app.add_middleware(_Uploads, max_bytes=max(_MAX_HELD_BYTES, max_bytes))
    app.add_middleware(_Guard, max_bytes=max_bytes, any_host=any_host)
    for suffix, media_type in _TYPES.items():
        mimetypes.add_type(media_type, suffix)
    for kind in GlyphlineError, OSError, HTTPException, RequestValidationError:
        app.add_exception_handler(kind, _explained)
    app.add_route("/", lambda _: FileResponse(pages / "index.html"), include_in_schema=False)
    app.mount("/static", StaticFiles(directory=pages, packages=[(__package__, "static")]))
    return app


def check_token(request: Request, token: str, advice: str, in_address: str = "") -> None:
    """Refuse a request without `token`, as its bearer token or as the one `in_address`."""
    scheme, _, in_header = request.headers.get("authorization", "").partition(" ")
    if not is_token(in_address or (in_header if scheme.lower() == "bearer" else ""), token):
        raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})


def is_token(given: str, token: str | None) -> bool:
    """Compares in constant time, so that the token cannot be guessed from how long that takes."""
    return token is not None and hmac.compare_digest(given.encode(errors="replace"), token.encode())


def _refusal(status: int, message: str, **headers: str) -> JSONResponse:
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return JSONResponse({"error": message.encode(errors="replace").decode()}, status, named)


async def _explained(_: Request, error: Exception) -> JSONResponse:
    match error:
        case HTTPException():
            return _refusal(error.status_code, error.detail, **(error.headers or {}))
        case RequestValidationError():
            first = error.errors()[0]
            unknown = first["type"] == "extra_forbidden"
            cause = "There is no such option. See /openapi.json" if unknown else first["msg"]
            return _refusal(422, f"{'.'.join(map(str, first['loc'][1:]))[:80]}: {cause}.")
        case OSError():
            return _refusal(500, f"{error.filename or 'The disk'}: {error.strerror}.")
    return _refusal(400, str(error))


class _Guard:
    """Refuses by the headers alone. Another site's page may link to ours, and no more."""

    def __init__(self, app: ASGIApp, max_bytes: int, any_host: bool) -> None:
        self._app, self._max_bytes, self._any_host = app, max_bytes, any_host

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        answer = self._app
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            origin, site = headers.get("origin"), headers.get("sec-fetch-site")
            foreign = origin is not None and origin.partition("://")[2] != headers.get("host")
            linked = scope["path"] == "/" and scope["method"] == "GET"
            if not (self._any_host or _LOOPBACK_HOST.fullmatch(headers.get("host", ""))):
                # Otherwise a site could point its own name at this machine.
                answer = _refusal(400, "This server answers only to 127.0.0.1 or localhost.")
            # Behind a proxy the host may differ, and only the browser can tell.
            elif site != "same-origin" and (foreign or (site not in (None, "none") and not linked)):
                answer = _refusal(403, "Pages of other sites may not use this server.")
            elif float(headers.get("content-length", 0)) > self._max_bytes:
                limit = f"{self._max_bytes / 10**6:g} MB"
                answer = _refusal(413, f"The request is past the limit of {limit}.")
        await answer(scope, receive, with_headers)


class _Uploads:
    """Bounds the time that one body may take, and the memory that all of them hold."""

    def __init__(self, app: ASGIApp, max_bytes: int) -> None:
        self._app, self._free = app, max_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        clock, held, complete = asyncio.get_running_loop().time, 0, False
        deadline = clock() + _SECONDS_TO_UPLOAD

        async def bounded() -> Message:
            nonlocal held, complete
            if complete:
                return await receive()
            try:
                async with asyncio.timeout_at(min(deadline, clock() + _SECONDS_OF_SILENCE)):
                    message = await receive()
            except TimeoutError as error:
                too_slow = "The upload did not finish in time."
                raise HTTPException(408, too_slow, {"Connection": "close"}) from error
            size, complete = len(message.get("body", b"")), not message.get("more_body")
            held, self._free = held + size, self._free - size
            if self._free < 0 and held > _SMALL_BYTES:
                busy = "The server is busy with other large uploads. Try again in a moment."
                raise HTTPException(503, busy, {"Retry-After": "1"})
            return message

        try:
            await self._app(scope, bounded, send)
        finally:
            self._free += held
