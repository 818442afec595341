"""The routes of `glyphline serve`. The event loop only moves bytes, and a thread per core reads."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast

from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Info,
    ProcessCollector,
    generate_latest,
)
from python_multipart.multipart import parse_options_header
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from glyphline.core.errors import GlyphlineError
from glyphline.core.threads import thread_count
from glyphline.images.decoding import BadImageError
from glyphline.model_info import ModelInfo
from glyphline.reading.options import Readers, ReadOptions
from glyphline.reading.result import Reading, all_as_json, main_reading
from glyphline.server import schema
from glyphline.web.app import check_token, new_app

T = TypeVar("T")

_NO_OPTIONS = ReadOptions()
_MAX_IMAGES = 256  # in one request
_SECONDS_BUCKETS = 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5
_CONFIDENCE_BUCKETS = 0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99


def reading_app(
    readers: Readers, token: str | None, max_bytes: int, max_waiting: int, any_host: bool
) -> FastAPI:
    pages, info = Path(__file__).with_name("static"), readers.model.info
    app = new_app(pages, max_bytes, any_host, title="glyphline", summary="Reads short text.")
    pool, metrics, waiting = ThreadPoolExecutor(thread_count()), _Metrics(info), 0
    metrics.waiting.set_function(lambda: waiting)
    app.add_middleware(metrics.counting)

    def authorise(request: Request) -> None:
        if token:
            advice = "Send the server's token, as `Authorization: Bearer TOKEN`."
            check_token(request, token, advice)

    def read_one(content: bytes, options: ReadOptions) -> dict[str, Any]:
        """Bad options raise an error, whereas a bad image gets the error as its answer."""
        read = readers.reading_with(options)
        try:
            readings = read(content)
        except GlyphlineError as error:
            metrics.count_image(None)
            bad = isinstance(error, BadImageError)
            return {"error": f"The image cannot be read: {error}." if bad else str(error)}
        metrics.count_image(main_reading(readings))
        return all_as_json(readings, options.all, options.characters, options.top is not None)

    async def answer(request: Request, options: ReadOptions) -> Response:
        run = asyncio.get_running_loop().run_in_executor
        multipart = request.headers.get("content-type", "").lower().startswith("multipart/")
        files = await _files(request) if multipart else [("", await request.body())]
        if not multipart and files[0][1][:1] in (b"", b"{"):
            raise GlyphlineError(
                "The body must be an image file, as with `curl --data-binary @FILE`."
            )
        if not multipart:
            found = await _while_connected(request, run(pool, read_one, files[0][1], options))
            return JSONResponse(found, 400 if "error" in found else 200)
        await run(pool, readers.of, options)  # made once, and not by each thread
        readings = (run(pool, read_one, content, options) for _, content in files)
        each = await _while_connected(request, asyncio.gather(*readings))
        named = [{"name": name} | found for (name, _), found in zip(files, each, strict=True)]
        return JSONResponse({"readings": named})

    async def read(request: Request, options: Annotated[ReadOptions, Query()]) -> Response:
        """The body is one image file, or several as multipart. A bad image affects no other."""
        nonlocal waiting
        authorise(request)
        if waiting >= max_waiting:
            message = f"The server is busy with {waiting} request(s). Try again in a moment."
            raise HTTPException(503, message, {"Retry-After": "1"})
        waiting += 1
        try:
            return await answer(request, options)
        except ClientDisconnect as error:
            raise HTTPException(408, "The client left before its answer.") from error
        finally:
            waiting -= 1

    app.router.add_api_route(
        "/read",
        read,
        methods=["POST"],
        summary="Read images",
        responses=schema.ANSWERS,
        openapi_extra=schema.BODY,
        route_class_override=_ReadRoute,
    )

    @app.head("/health", include_in_schema=False)
    @app.get("/health", summary="Say that the model is loaded")
    async def health() -> dict[str, str]:
        return {"status": "ok", "run_id": info.run_id}

    @app.get(
        "/metrics", summary="Count requests and readings, for Prometheus", response_class=Response
    )
    async def exposition(request: Request) -> Response:
        authorise(request)
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    if token:
        schema.require_token(app)
    return app


class _ReadRoute(APIRoute):
    """Skips FastAPI's search for each option, where a request has none."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        with_options = super().get_route_handler()

        async def handler(request: Request) -> Response:
            if request.scope["query_string"]:
                return await with_options(request)
            return cast(Response, await self.endpoint(request, _NO_OPTIONS))

        return handler


async def _while_connected(request: Request, work: "asyncio.Future[T]") -> T:
    """Once the client has left, or the server stops, what has not started never does."""
    # After the body, that is the only message that can come.
    left: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
    left.add_done_callback(lambda _: work.cancel())
    try:
        return await work
    except asyncio.CancelledError:
        if left.done():
            raise ClientDisconnect from None
        raise
    finally:
        left.cancel()


async def _files(request: Request) -> list[tuple[str, bytes]]:
    # The parser would drop a last part that has no end.
    boundary = parse_options_header(request.headers["content-type"])[1].get(b"boundary")
    if boundary and b"--%s--" % boundary not in await request.body():
        raise GlyphlineError("The multipart body is cut off: its closing boundary is missing.")
    async with request.form(max_files=_MAX_IMAGES) as form:
        files = []
        for field, part in form.multi_items():
            if not isinstance(part, UploadFile):
                raise GlyphlineError(
                    f"The part {field[:40]!r} is not a file. Give each image a file name, and put "
                    "options in the address, as in /read?length=7."
                )
            files.append((part.filename or field, await part.read()))
    if not files:
        raise GlyphlineError("The request holds no file.")
    return files


class _Metrics:
    """What the server counts for Prometheus. No text that a client sent or got is among it."""

    def __init__(self, model: ModelInfo) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        Info("glyphline_model", "The model that reads.", registry=own).info(
            {"run_id": model.run_id}
        )
        self.waiting = Gauge(
            "glyphline_requests_waiting", "Requests that are not answered yet.", registry=own
        )
        self._requests = Counter(
            "glyphline_requests", "Requests to /read.", ["status"], registry=own
        )
        self._seconds = Histogram(
            "glyphline_request_seconds",
            "The time taken to answer /read.",
            registry=own,
            buckets=_SECONDS_BUCKETS,
        )
        self._images = Counter(
            "glyphline_images", "Images, by their outcome.", ["outcome"], registry=own
        )
        self._confidence = Histogram(
            "glyphline_confidence",
            "The confidence of readings.",
            registry=own,
            buckets=_CONFIDENCE_BUCKETS,
        )

    def count_image(self, reading: Reading | None) -> None:
        outcome = "unreadable" if reading is None else "doubtful" if reading.doubtful else "read"
        self._images.labels(outcome).inc()
        if reading:
            self._confidence.observe(reading.confidence)

    def counting(self, app: ASGIApp) -> ASGIApp:
        """A middleware, so that every refusal counts too."""

        async def counted(scope: Scope, receive: Receive, send: Send) -> None:
            started = time.perf_counter()

            async def noting(message: Message) -> None:
                if message["type"] == "http.response.start":
                    self._requests.labels(message["status"]).inc()
                    self._seconds.observe(time.perf_counter() - started)
                await send(message)

            await app(scope, receive, noting if scope.get("path") == "/read" else send)

        return counted
