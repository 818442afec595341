"""What a locator's training tells its user and its MLflow run."""

import io
import logging
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
from PIL import Image

from glyphline.images.drawing import BLUE, GREEN, Mark, draw_boxes
from glyphline.images.grid import QUIET, SMALL, Caption, Cell, draw_grid
from glyphline.images.pyramid import Pyramid
from glyphline.model_info import LocatorInfo
from glyphline.pipeline.train.trainer import Batch
from glyphline.reading.locator import CHANNELS, Locator, detections
from glyphline.records.photographs import Photograph
from glyphline.tracking.outbox import Outbox

log = logging.getLogger(__name__)

_FOLDER, _WINDOWS_FILE, _BOXES_FILE = "locator", "windows.png", "boxes.png"
_SHOWN, _PICTURE_HEIGHT, _MAX_BOXES = 12, 220, 16


class LocatorLogger:
    """It shares the reader's run, with `locator` before each name."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox, self._logged = outbox, dict[str, int]()

    def announce(self, boxes: int, steps: int, start: str, info: LocatorInfo) -> None:
        log.info(
            "Training the locator on %s boxes, for %s steps, from %s. It will search photographs "
            "at %d pixels.",
            *(f"{boxes:,}", f"{steps:,}", start, info.search_size),
        )
        facts = {"steps": steps, "boxes": boxes, "start": start}
        self._outbox.log_params(
            {_FOLDER: facts | info.model_dump(include={"search_size", "turned"})}
        )
        run = self._outbox.run
        links = {
            "loss": run.link_to_curves("locator_train_loss", "locator_val_loss", scale="log"),
            "boxes": run.link_to_file(f"{_FOLDER}/{_BOXES_FILE}"),
            "training windows": run.link_to_file(f"{_FOLDER}/{_WINDOWS_FILE}"),
        }
        self._outbox.describe("Locator", ", ".join(f"[{text}]({to})" for text, to in links.items()))

    def log_metrics(
        self, fit: str, steps_before: int, points: Sequence[tuple[dict[str, float], int, int]]
    ) -> None:
        """Those of a fit's `points` that it has yet to log."""
        for metrics, step, time_ms in points[self._logged.get(fit, 0) :]:
            named = {f"{_FOLDER}_{name}": value for name, value in metrics.items()}
            self._outbox.log_metrics(named, steps_before + step, time_ms)
        self._logged[fit] = len(points)

    def log_windows(self, batch: Batch) -> None:
        cells = []
        for pixels, targets in zip(batch.images.numpy(), batch.targets.numpy(), strict=True):
            boxes = detections(targets[..., :CHANNELS], 1, _MAX_BOXES)
            picture = draw_boxes(
                Pyramid(pixels), [Mark(box.corners, BLUE) for box in boxes], len(pixels)
            )
            cells.append(Cell(np.asarray(picture)))
        title = "One batch, with its targets. A window in two halves teaches how to refine a box"
        self._log_picture(_WINDOWS_FILE, draw_grid(cells, title, 8, 132))

    def log_boxes(self, locator: Locator, photographs: Iterable[Photograph]) -> None:
        cells = []
        for each in islice(photographs, _SHOWN):
            marks = [Mark(text.corners, BLUE) for text in each.labelled]
            for found in locator.find(image := Pyramid(each.image), _MAX_BOXES):
                marks.append(Mark(found.corners, GREEN, f"{found.chance:.0%}"))
            picture = draw_boxes(image, marks, 2 * _PICTURE_HEIGHT)
            cells.append(Cell(np.asarray(picture), [Caption(each.key, QUIET, SMALL)]))
        if cells:
            title = "Validation photographs, with their boxes in blue and the locator's in green"
            self._log_picture(_BOXES_FILE, draw_grid(cells, title, 4, _PICTURE_HEIGHT))

    def _log_picture(self, name: str, picture: Image.Image) -> None:
        picture.save(file := io.BytesIO(), "PNG")
        self._outbox.log_file(name, file.getvalue(), _FOLDER)
