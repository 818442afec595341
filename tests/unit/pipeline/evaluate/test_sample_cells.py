import numpy as np
import pytest

from glyphline.images.grid import draw_grid
from glyphline.pipeline.evaluate.evaluate import sample_cell
from glyphline.reading.result import Reading
from glyphline.report.readings import Scored


@pytest.mark.parametrize("text", ["$\\x$", "汉字", "\U0010fffd", "8" * 80])
@pytest.mark.parametrize("shape", [(28, 28, 1), (32, 900, 3)])
def test_the_sheet_draws_any_label_and_marks_only_errors_in_red(text, shape):
    def red_pixels(reading):
        row = Scored("key", text, Reading(reading, 0.5), "right" if reading == text else "misread")
        cell = sample_cell(row, np.full(shape, 128, np.uint8))
        pixels = np.asarray(draw_grid([cell], "title"), int)
        return (pixels[..., 0] - pixels[..., 1] > 80).sum()

    assert red_pixels(text) == 0
    assert red_pixels("") > 100
