"""Models that a training measured side by side."""

from pydantic import BaseModel

from glyphline.core.scores import Score


class Candidate(BaseModel, frozen=True):
    name: str
    score: Score
    images: str  # which it was scored on
    kept: bool = False  # whether it is the model that was saved
    megabytes: float | None = None  # of its ONNX file
    milliseconds: float | None = None  # for each image, on one core

    def __str__(self) -> str:
        size = f", {self.megabytes:.1f} MB, {self.milliseconds:.1f} ms" if self.megabytes else ""
        return f"{self.name}: {self.score.accuracy:.1%} of {self.score.count:,} {self.images}{size}"
