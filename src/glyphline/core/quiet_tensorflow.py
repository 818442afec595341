"""TensorFlow without its start-up noise. Every other module takes `tf` and `keras` from here.

Set TF_CPP_MIN_LOG_LEVEL=0 to see the messages, for instance when a GPU is not found.
"""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

__all__ = ["keras", "tf"]


@contextmanager
def _native_stderr_shown_only_on_failure() -> Iterator[None]:
    # The first messages come from C++ before any log level applies, so only the descriptor helps.
    sys.stderr.flush()
    real_stderr = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            held.seek(0)
            os.write(real_stderr, held.read())
            raise
        finally:
            sys.stderr.flush()
            os.dup2(real_stderr, 2)
            os.close(real_stderr)


os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # on by default only for some processors
_quiet = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "0"

with _native_stderr_shown_only_on_failure() if _quiet else nullcontext():
    import keras
    import tensorflow as tf

    tf.config.list_physical_devices()  # looking for CUDA is the other source of noise

if _quiet:
    tf.get_logger().setLevel(logging.ERROR)
