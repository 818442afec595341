import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glyphline.images.boxes import parallelogram, rectangle, rotation
from glyphline.reading.locator import (
    SCORE,
    WINDOW,
    Detection,
    cell_centres,
    detections,
    encoded,
    window_view,
)


@st.composite
def boxes(draw):
    turn = rotation(draw(st.floats(-math.pi, math.pi)))
    width, height, shear = (
        draw(st.floats(20, 200)),
        draw(st.floats(8, 60)),
        draw(st.floats(-0.3, 0.3)),
    )
    return parallelogram(np.array([50.0, 30]), turn @ [width, 0], turn @ [shear * height, height])


@given(boxes())
def test_a_box_comes_back_from_its_cells_with_its_corners_in_order(box):
    cells = encoded(box, cell_centres(6, 10).reshape(-1, 2)).reshape(6, 10, -1)
    (found,) = detections(cells.astype(np.float32), 0, 5)
    np.testing.assert_allclose(found.corners, box, atol=0.01)


def test_two_lines_that_touch_stay_two():
    lines = rectangle(0, 0, 80, 16), rectangle(0, 16, 80, 32)
    points = cell_centres(4, 10).reshape(2, -1, 2)
    cells = np.concatenate(list(map(encoded, lines, points))).reshape(4, 10, -1)
    cells[2:, :, SCORE] = 3
    np.testing.assert_allclose(
        [each.corners for each in detections(cells, 0, 5)], lines[::-1], atol=0.01
    )


@given(boxes())
def test_a_box_is_level_and_within_the_window_that_refines_it(box):
    view = window_view(box)
    seen = (box - view[:, 2]) @ np.linalg.inv(view[:, :2]).T
    np.testing.assert_allclose(seen.mean(0), np.divide(WINDOW, 2), atol=1e-6)
    assert seen[0, 1] == pytest.approx(seen[1, 1])
    assert (seen[0] < seen[2]).all()
    assert 0 < seen[:, 1].min() < seen[:, 1].max() < WINDOW[1]


@pytest.mark.parametrize(
    ("box", "cut_off"),
    [
        ((20, 0, 180, 40), False),
        ((20, -10, 180, 30), True),
        ((5, 30, 180, 70), True),
        ((20, 30, 195, 70), True),
    ],
)
def test_a_text_is_cut_off_where_a_character_could_hide_beyond_the_edge(box, cut_off):
    assert Detection(rectangle(*box), 1).is_cut_off((200, 100)) == cut_off
