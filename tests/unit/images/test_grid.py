import numpy as np
import pytest

from glyphline.images.grid import Caption, Cell, draw_grid

BLACK = np.zeros((32, 64, 1), np.uint8)


@pytest.mark.parametrize("text", ["8" * 30, "8" * 300, "汉" * 300, "\U0010fffd" * 50])
def test_a_long_caption_stays_in_its_column(text):
    page = np.asarray(draw_grid([Cell(BLACK, [Caption(text, "#ff0000")])], columns=4), int)
    _, columns = np.nonzero(page[..., 0] - page[..., 1] > 80)
    assert 200 < columns.max() < 16 + 296


def test_wider_images_get_fewer_columns():
    narrow, wide = (draw_grid([Cell(np.tile(BLACK, (1, n, 1)))] * 12).height for n in (1, 10))
    assert wide > 4 * narrow
