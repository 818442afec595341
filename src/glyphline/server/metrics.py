"""What the server counts, for Prometheus. No text that a client sent or got is among it."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from glyphline.core.model_info import ModelInfo
from glyphline.reading.result import Reading

_SECONDS = 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5
_CONFIDENCES = 0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99


class Metrics:
    def __init__(self, model: ModelInfo) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        Info("glyphline_model", "The model that reads.", registry=own).info(
            {"run_id": model.run_id}
        )
        self.waiting = Gauge("glyphline_requests_waiting", "Not yet answered.", registry=own)
        self._requests = Counter("glyphline_requests", "To /read.", ["status"], registry=own)
        self._seconds = Histogram(
            "glyphline_request_seconds", "Of /read.", registry=own, buckets=_SECONDS
        )
        self._images = Counter("glyphline_images", "By their outcome.", ["outcome"], registry=own)
        self._confidence = Histogram(
            "glyphline_confidence", "Of readings.", registry=own, buckets=_CONFIDENCES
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
