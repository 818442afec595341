"""What `pick` saves in labels: `python benchmarks/picking.py DATA`.

A model learns from some random rows of a pool. As many again are then picked with it, and set
against twice as many random ones: a third fewer labels in all. Each model reads `test.csv`.
With --work, finished models are kept, and a second call goes on from there.
"""

import random
import statistics
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import Annotated

import typer
from photos import SETS, Data, Only, Row, Work, print_table, rows_of, train_and_export

import glyphline
from glyphline.labelling.picking import pick
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.reading.onnx_model import OnnxModel

FIRST = 100  # labels, or a quarter of a smaller pool
WAYS = {
    "first": "The first, random labels",
    "picked": "Twice as many, with `pick`",
    "same": "Twice as many, random",
    "random": "Three times as many, random",
}


class Rounds:
    def __init__(self, data: Path, work: Path, name: str, seed: int) -> None:
        self._out, self._seed = work / f"{name}-{seed}", seed
        self._pool = rows_of(data, work, name, "pool.csv")
        self._test = rows_of(data, work, name, "test.csv")
        random.Random(seed).shuffle(self._pool)
        self._first = min(FIRST, len(self._pool) // 4)

    def unseen(self) -> list[Row]:
        """By the first model."""
        return self._pool[self._first :]

    def accuracy(self, way: str) -> float:
        reader = glyphline.Reader(self.model(way))
        return statistics.fmean(reader.read(image).text == text for image, text in self._test)

    def model(self, way: str) -> Path:
        if not (model := self._out / way / "model.onnx").exists():
            times = {"random": 3}.get(way, 1)
            rows = [(*row, "") for row in self._pool[: times * self._first]]
            rows += [(*row, "train") for row in self._added(way)]
            glyphline.convert(rows, model.parent / "records", ["image", "text", "split"])
            train_and_export(model.parent, TrainSettings(seed=self._seed))
        return model

    def _added(self, way: str) -> list[Row]:
        """Those that go to training only."""
        if way != "picked":
            return self._pool[self._first : 2 * self._first] * (way == "same")
        labelled, rest = dict(self._pool[: self._first]), dict(self.unseen())
        picks = pick(OnnxModel(self.model("first")), rest, labelled, self._first)
        return [Row(picked.image, rest[picked.image]) for picked in picks]


def main(
    data: Data,
    work: Work = None,
    only: Only = None,
    way: Annotated[list[str] | None, typer.Option(help=f"{', '.join(WAYS)}; repeatable.")] = None,
    seeds: Annotated[int, typer.Option(min=1)] = 3,
) -> None:
    sets = only or list(SETS)
    table = [["Labels", *(f"`{name}`" for name in sets), "Mean"], ["---"] * (2 + len(sets))]
    with tempfile.TemporaryDirectory() as scratch:
        (work := work or Path(scratch)).mkdir(parents=True, exist_ok=True)
        with chdir(work):  # where MLflow's store goes
            for key in way or WAYS:
                means = [
                    statistics.fmean(
                        Rounds(data, work, name, seed).accuracy(key) for seed in range(seeds)
                    )
                    for name in sets
                ]
                table.append([WAYS[key], *(f"{m:.1%}" for m in (*means, statistics.fmean(means)))])
    print_table(table)


if __name__ == "__main__":
    typer.run(main)
