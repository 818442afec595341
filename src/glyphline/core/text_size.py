"""How much of an image's height its text takes."""

import numpy as np
from PIL import Image

from glyphline.core.images import USUAL_HEIGHT

DETAILED_HEIGHT = 48
FEW_ROWS = 14  # of text at the usual height, below which it needs the detailed one

_MOST_EDGES, _MOST_COLUMNS = 0.8, 256


def text_rows(image: Image.Image) -> int:
    """How many rows hold most of the upright edges, at the usual height: few, in wide margins."""
    grey = image.convert("L").resize((min(image.width, _MOST_COLUMNS), USUAL_HEIGHT))
    by_row = np.abs(np.diff(np.asarray(grey, np.float64))).sum(1)
    running = np.sort(by_row)[::-1].cumsum()
    if not running[-1]:
        return USUAL_HEIGHT
    return int(np.searchsorted(running, _MOST_EDGES * running[-1])) + 1
