import numpy as np
import pytest

from glyphline.model_info import key_mark
from glyphline.pipeline.train.trainer import SampleLosses


@pytest.mark.parametrize(("passes", "expected"), [(3, {key_mark("c"): 4.0}), (2, {})])
def test_a_hard_sample_has_the_excess_loss_after_the_plateau(passes, expected):
    sample_losses = SampleLosses(passes)
    sample_losses.add([b"a", b"b", b"c"], np.float32([210, 200, 200]))
    sample_losses.add([b"a", b"b", b"c"], np.float32([0, 0, 4]))
    assert sample_losses.hardest() == expected
