"""How often `drift` is right: `python benchmarks/drift.py DATA`.

Each model learns from some random rows of a pool. Batches are drawn from images that it has never
seen, as they are and changed. With --work, the models are those of `picking.py`.
"""

import random
import statistics
import tempfile
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import Annotated

import typer
from photos import SETS, Data, Only, Work, print_table, rows_of
from picking import Rounds
from PIL import Image, ImageFilter, ImageOps

from glyphline.drift.comparison import compare
from glyphline.images.decoding import decode
from glyphline.reading.onnx_model import OnnxModel
from glyphline.reading.profile import Measured, measure
from glyphline.reading.reader import Reader

BATCH, DRAWS, IMAGES = 200, 200, 600
SAME, FOREIGN = "The same kind", "Another set"


def _part(
    left: float, top: float, right: float, bottom: float
) -> Callable[[Image.Image], Image.Image]:
    return lambda i: i.crop((left * i.width, top * i.height, right * i.width, bottom * i.height))


CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    SAME: lambda image: image,
    "A quarter cut off at the right": _part(0, 0, 0.75, 1),
    "That, stretched to the old size": lambda image: _part(0, 0, 0.75, 1)(image).resize(image.size),
    "A quarter cut off below": _part(0, 0, 1, 0.75),
    "Blurred": lambda image: image.filter(ImageFilter.GaussianBlur(image.height / 32)),
    "Inverted": ImageOps.invert,
}


def flagged(model: OnnxModel, images: list[Path], change: str) -> float:
    """The share of batches. A set with few images is drawn from with replacement."""
    profile = model.info.profile
    assert profile
    reader, rng, measured = Reader(model), random.Random(0), list[Measured]()
    for path in images:
        pixels = model.fitted(model.line(CHANGES[change](decode(path))))
        measured.append(measure(pixels, reader.read(pixels)))
    draw = rng.sample if len(measured) >= 2 * BATCH else rng.choices
    batches = (compare(profile, draw(measured, k=BATCH), [""] * BATCH) for _ in range(DRAWS))
    return statistics.fmean(any(finding.drifted for finding in batch) for batch in batches)


def main(
    data: Data, work: Work = None, only: Only = None, seeds: Annotated[int, typer.Option(min=1)] = 3
) -> None:
    sets, shares = only or list(SETS), dict[tuple[str, str], list[float]]()
    with tempfile.TemporaryDirectory() as scratch:
        (work := work or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for name, seed in ((name, seed) for name in sets for seed in range(seeds)):
            with chdir(work):  # where MLflow's store goes
                model = OnnxModel((rounds := Rounds(data, work, name, seed)).model("first"))
            unseen = [row.image for row in rounds.unseen()[:IMAGES]]
            for change in CHANGES:
                shares.setdefault((change, name), []).append(flagged(model, unseen, change))
            for other in (other for other in SETS if other != name):
                images = [row.image for row in rows_of(data, work, other, "pool.csv")[:BATCH]]
                shares.setdefault((FOREIGN, name), []).append(flagged(model, images, SAME))

    def cell(found: list[float]) -> str:
        spread = f" ({min(found):.1%} to {max(found):.1%})" if min(found) < max(found) else ""
        return f"{statistics.fmean(found):.1%}{spread}"

    rows = ([row, *(cell(shares[row, name]) for name in sets)] for row in (*CHANGES, FOREIGN))
    print_table([["Batches", *(f"`{name}`" for name in sets)], ["---"] * (1 + len(sets)), *rows])


if __name__ == "__main__":
    typer.run(main)
