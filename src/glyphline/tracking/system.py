"""The machine's load during a training."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from mlflow.system_metrics.system_metrics_monitor import SystemMetricsMonitor

from glyphline.tracking.outbox import Outbox
from glyphline.tracking.run import now_ms

_SECONDS_BETWEEN_SAMPLES = 5


@contextmanager
def system_metrics(outbox: Outbox, started_ms: int) -> Iterator[None]:
    """Their steps are the seconds since the run started, so that a resumed run repeats none."""
    # Only its gauges: its own thread waits for the store, and ends at the first failure.
    gauges, done = SystemMetricsMonitor(outbox.run.id).monitors, threading.Event()

    def sample() -> None:
        last, finished = -1, False
        while not finished:
            finished = done.wait(_SECONDS_BETWEEN_SAMPLES)
            metrics: dict[str, float] = {}
            for gauge in gauges:
                gauge.collect_metrics()
                metrics |= {f"system/{k}": v for k, v in gauge.aggregate_metrics().items()}
                gauge.clear_metrics()
            outbox.log_metrics(metrics, last := max(last + 1, (now_ms() - started_ms) // 1000))

    sampler = threading.Thread(target=sample, daemon=True)
    sampler.start()
    try:
        yield
    finally:
        done.set()
        sampler.join()
