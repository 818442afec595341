"""What a training runs on: this machine's devices, and the other workers'."""

import logging
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from glyphline.core import interrupts
from glyphline.core.errors import GlyphlineError
from glyphline.core.quiet_tensorflow import tf
from glyphline.core.settings import first_fault
from glyphline.pipeline.train.plan import DeviceInfo
from glyphline.pipeline.train.settings import Device

T = TypeVar("T")

log = logging.getLogger(__name__)

_ADDRESS = re.compile(r"\S+:\d{1,5}")
_FAST_IN_HALF = (7, 0)  # the first compute capability with tensor cores
_CPU_INFO, _BFLOAT16_LIMITS = Path("/proc/cpuinfo"), re.compile("ALL|DEFAULT|16|AMX|AVX10")
_NVIDIA_DEVICE = Path("/dev/nvidia0")
_FINDING_A_GPU = (
    "Install glyphline's `gpu` extra, or see why not with TF_CPP_MIN_LOG_LEVEL=0. "
    "train.device=cpu does without."
)

_Role = Literal["chief", "worker"]


class _Task(BaseModel):
    type: _Role
    index: int = 0


class _Config(BaseModel):
    cluster: dict[_Role, list[str]]
    task: _Task


class WorkerRank(NamedTuple):
    worker: int = 0  # the chief is 0
    workers: int = 1


class Hardware:
    """With several workers, this must come before any other use of TensorFlow."""

    def __init__(self, wanted: Device) -> None:
        self.rank = worker_rank()
        if wanted == "cpu":
            with suppress(RuntimeError):  # too late to hide them, in a process that has used them
                tf.config.set_visible_devices([], "GPU")
        if self.rank.workers > 1:
            _check_gpus(wanted, bool(tf.config.get_visible_devices("GPU")))
            self._strategy = _joined(self.rank.workers)
            self.devices: Sequence[str] = self._strategy.extended.worker_devices
            self.gpu = "GPU" in self.devices[0]
        else:
            gpus = [] if wanted == "cpu" else tf.config.list_logical_devices("GPU")
            _check_gpus(wanted, bool(gpus))
            self.gpu = bool(gpus)
            chosen = gpus or tf.config.list_logical_devices("CPU")[:1]
            self.devices = [device.name for device in chosen]
            several = len(self.devices) > 1
            self._strategy = tf.distribute.MirroredStrategy(self.devices) if several else None
        self.replicas = len(self.devices) * self.rank.workers
        used = tf.config.get_visible_devices("GPU") if self.gpu else []
        details = [tf.config.experimental.get_device_details(device) for device in used]
        self.names = sorted({gpu["device_name"] for gpu in details if "device_name" in gpu})
        capabilities = [gpu.get("compute_capability", (0, 0)) for gpu in details]
        fast_in_half = min(capabilities) >= _FAST_IN_HALF if details else False
        if not self.gpu and self.rank.workers == 1:  # workers must agree, on any processors
            fast_in_half = has_bfloat16()
        self.info = DeviceInfo(self.replicas, self.gpu, fast_in_half)
        self._gather = tf.function(
            self._gathered, input_signature=[tf.TensorSpec([None], tf.int64)], autograph=False
        )

    @property
    def is_chief(self) -> bool:
        return self.rank.worker == 0

    def __str__(self) -> str:
        own = ", ".join(device.rpartition("device:")[2] for device in self.devices)
        own += f" ({', '.join(self.names)})" if self.names else ""
        return own if self.rank.workers == 1 else f"{own} of each of {self.rank.workers} workers"

    def summed(
        self, work: Callable[[T], tuple[list[tf.Tensor], tf.Tensor]], shares: Sequence[T]
    ) -> tuple[list[tf.Tensor], Sequence[tf.Tensor]]:
        """Run `work` on each of this worker's devices, with a share each, inside a graph.

        Its float32 tensors are summed over all replicas. Its last result is given for each share.
        """
        if not self._strategy:
            terms, own = work(shares[0])
            return terms, [own]
        shapes: list[tf.TensorShape] = []

        def packed(share: T) -> tuple[tf.Tensor, tf.Tensor]:
            # As one vector: a network this small waits longer for each message than for its bytes.
            terms, own = work(share)
            shapes[:] = [term.shape for term in terms]
            return tf.concat([tf.reshape(term, [-1]) for term in terms], 0), own

        dealt = self._strategy.experimental_distribute_values_from_function(
            lambda replica: shares[replica.replica_id_in_sync_group % len(shares)]
        )
        vectors, own = self._strategy.run(packed, (dealt,))
        total = self._strategy.reduce("SUM", vectors, axis=None)
        terms = tf.split(total, [shape.num_elements() for shape in shapes])
        return list(map(tf.reshape, terms, shapes)), self._strategy.experimental_local_results(own)

    def exchange(self, message: bytes) -> list[bytes]:
        """Every worker's message, the chief's first. All workers must call it."""
        if self.rank.workers == 1:
            return [message]
        words = np.frombuffer(message + bytes(-len(message) % 8), np.int64)
        rest, messages = self._gather(np.concatenate([[len(message)], words])).numpy(), []
        while len(rest):
            end = 1 + -(-rest[0] // 8)
            messages.append(rest[1:end].tobytes()[: rest[0]])
            rest = rest[end:]
        return messages[:: len(self.devices)]

    @contextmanager
    def short_errors(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.ResourceExhaustedError as error:
            raise GlyphlineError("The device ran out of memory. Lower train.batch_size.") from error
        except tf.errors.OpError as error:
            lost = tf.errors.UnavailableError | tf.errors.AbortedError | tf.errors.CancelledError
            if self.rank.workers > 1 and (isinstance(error, lost) or "Collective" in str(error)):
                raise GlyphlineError(
                    "Another worker has stopped, or cannot be reached. Start them all again, and "
                    "they resume."
                ) from error
            raise

    def _gathered(self, words: tf.Tensor) -> tf.Tensor:
        return self._strategy.gather(self._strategy.run(tf.identity, (words,)), axis=0)


def has_bfloat16() -> bool:
    """Whether oneDNN computes in it on this processor, and does not only emulate it."""
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA", "ALL").upper()
    if os.environ["TF_ENABLE_ONEDNN_OPTS"] != "1" or not _BFLOAT16_LIMITS.search(limit):
        return False
    return _CPU_INFO.is_file() and "avx512_bf16" in _CPU_INFO.read_text().split()


def worker_rank() -> WorkerRank:
    """From `TF_CONFIG`, in which TensorFlow would answer a slip with a trace, or wait for ever."""
    if (text := os.environ.get("TF_CONFIG", "")).strip() in ("", "{}"):
        return WorkerRank()
    try:
        config = _Config.model_validate_json(text)
    except ValidationError as error:
        key, reason = first_fault(error, "TF_CONFIG")
        raise GlyphlineError(f"{key.removesuffix('.[key]')}: {reason}.") from error
    chiefs, task = config.cluster.get("chief", []), config.task
    addresses = chiefs + config.cluster.get("worker", [])
    if len(chiefs) > 1 or len(set(addresses)) < len(addresses):
        raise GlyphlineError("TF_CONFIG must name each address once, and one chief at most.")
    if bad := [address for address in addresses if not _ADDRESS.fullmatch(address)]:
        raise GlyphlineError(f"TF_CONFIG has the address {bad[0]!r}. Write it as HOST:PORT.")
    if not 0 <= task.index < len(config.cluster.get(task.type, [])):
        raise GlyphlineError(f"TF_CONFIG's cluster has no {task.type} with index {task.index}.")
    return WorkerRank(task.index + (len(chiefs) if task.type == "worker" else 0), len(addresses))


def _check_gpus(wanted: Device, found: bool) -> None:
    if not found and wanted == "gpu":
        raise GlyphlineError(f"train.device=gpu, and TensorFlow sees no GPU. {_FINDING_A_GPU}")
    if not found and wanted == "auto" and shutil.which("nvidia-smi") and _NVIDIA_DEVICE.exists():
        log.warning("TensorFlow does not see this machine's NVIDIA GPU. %s", _FINDING_A_GPU)


def _joined(workers: int) -> tf.distribute.Strategy:
    log.info("Waiting for all %d workers of TF_CONFIG to start.", workers)
    try:
        with interrupts.immediate():
            return tf.distribute.MultiWorkerMirroredStrategy()
    except tf.errors.OpError as error:
        cause = error.message.strip().partition("\n")[0][:200]
        raise GlyphlineError(
            f"Cannot join the other workers: {cause}. Check that this task's port in TF_CONFIG "
            "is free, and that no worker of an earlier start still runs."
        ) from error
