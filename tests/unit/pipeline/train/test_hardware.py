import pytest
from support import (
    tf_config,
)

from glyphline import GlyphlineError
from glyphline.pipeline.train.hardware import worker_rank


def test_the_chief_or_else_the_first_worker_leads(monkeypatch):
    assert worker_rank() == (0, 1)
    tf_config(monkeypatch, "worker", 0, worker=["a:1", "b:1"])
    assert worker_rank() == (0, 2)
    tf_config(monkeypatch, "worker", 0, worker=["a:1", "b:1"], chief=["c:1"])
    assert worker_rank() == (1, 3)
    monkeypatch.setenv("TF_CONFIG", "{'cluster': 1}")
    with pytest.raises(GlyphlineError, match="TF_CONFIG: Invalid JSON"):
        worker_rank()


@pytest.mark.parametrize(
    ("index", "cluster", "cause"),
    [
        (2, {"worker": ["a:1", "b:1"]}, "no worker with index 2"),
        (0, {"worker": ["a:1", "a:1"]}, "each address once"),
        (0, {"worker": ["a:1", "b"]}, "HOST:PORT"),
        (0, {"worker": ["a:1"], "ps": ["b:1"]}, "cluster.ps: should be 'chief' or 'worker'"),
    ],
)
def test_a_slip_in_tf_config_is_named(monkeypatch, index, cluster, cause):
    tf_config(monkeypatch, "worker", index, **cluster)
    with pytest.raises(GlyphlineError, match=cause):
        worker_rank()
