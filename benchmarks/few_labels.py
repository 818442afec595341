"""Accuracy and training time by the number of labels: `python benchmarks/few_labels.py DATA`.

DATA holds `photos/NAME.zip`, each with `images/`, `pool.csv` and `test.csv`. A model learns from
the first rows of the pool, with no settings but its start and seed, and its exported file reads
`test.csv`. With --work, finished measurements are kept, and a second call goes on from there. Each
model's folder then lists its errors in `wrong.json`.
"""

import json
import shutil
import statistics
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer
from matplotlib.figure import Figure
from photos import SETS, Data, Only, Row, Work, kept, print_table, rows_of, trained
from PIL import Image, ImageOps

import glyphline
from glyphline.core.starts import RECOGNISER_HEIGHT
from glyphline.images.decoding import decode, preprocess
from glyphline.model.recogniser import Recogniser
from glyphline.model.recogniser_files import find_recogniser
from glyphline.pipeline.train.settings import TrainSettings

LABELS = "25", "100", "400", "all"
HEADLINE, SEEDS = "100", 3
PLAIN = "As they are"


class Way(NamedTuple):
    title: str
    start: str | None = None  # None is what `train` chooses, which is the base
    unlabelled: bool = False  # whether the rest of the pool is given, without its labels
    train: tuple[tuple[str, object], ...] = ()
    seeds: int = 1  # for the headline's number of labels


WAYS = {
    "scratch": Way("Scratch", "scratch"),
    "base": Way("The base", seeds=SEEDS),
    "self-trained": Way("The base, with unlabelled images", unlabelled=True),
    "untouched": Way("PP-OCR as it comes", "ppocr"),
    "masked": Way("PP-OCR masked", "ppocr", train=(("steps", 1), ("learning_rate", 0.0))),
    "tuned": Way("PP-OCR tuned", "ppocr", seeds=SEEDS),
    "distilled": Way("Distilled", "ppocr", unlabelled=True, train=(("distill", True),)),
}

_MARGIN = [(8, 8), (16, 16), (0, 0)]  # pixels above and below, and at each side


def _repeated_edge(image: Image.Image, noise: float = 0) -> Image.Image:
    padded = np.pad(np.asarray(image), _MARGIN, "edge")
    grain = np.random.default_rng(0).normal(0, noise, (*padded.shape[:2], 1))
    return Image.fromarray((padded + grain).round().clip(0, 255).astype(np.uint8))


CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    PLAIN: lambda image: image,
    "Inverted": ImageOps.invert,
    "A white margin": lambda image: ImageOps.expand(image, (16, 8), "white"),
    "A margin that repeats the edge": _repeated_edge,
    "That, with noise, so it cannot be cut off": lambda image: _repeated_edge(image, 2),
}


class Benchmark:
    def __init__(self, data: Path, work: Path, ppocr: Path | None, most_seeds: int) -> None:
        self._data, self._work, self._ppocr, self._most_seeds = data, work, ppocr, most_seeds

    def mean(self, name: str, labels: str, way: str, key: str) -> float:
        count = self.count(name, labels)
        seeds = range(min(WAYS[way].seeds, self._most_seeds) if labels == HEADLINE else 1)
        return statistics.fmean(self.measured(name, count, way, seed)[key] for seed in seeds)

    def count(self, name: str, labels: str) -> int:
        pool = len(self._rows(name, "pool.csv"))
        return pool if labels == "all" else min(pool, int(labels))

    def folder(self, name: str, count: int, way: str, seed: int) -> Path:
        """Of `records`, `keras` and `model.onnx`."""
        return self._work / f"{name}-{count}-{way}-{seed}"

    def measured(self, name: str, count: int, way: str, seed: int) -> dict[str, float]:
        def measure() -> dict[str, float]:
            if way == "untouched":
                return self._untouched(name)
            out.mkdir(exist_ok=True)
            train = partial(self._train, name, count, WAYS[way], seed, out)
            changed = way == "base" and count == int(HEADLINE)
            return kept(out / "trained.json", train) | self._test(name, out, changed)

        out = self.folder(name, count, way, seed)
        return kept(out.with_suffix(".json"), measure)

    def _train(self, name: str, count: int, way: Way, seed: int, out: Path) -> dict[str, float]:
        rows, options = self._rows(name, "pool.csv"), dict[str, object]()
        start = self._ppocr if way.start == "ppocr" else way.start and Path(way.start)
        if way.start == "ppocr":
            options |= {"height": RECOGNISER_HEIGHT, "color": True}
        if way.unlabelled:  # a copy, as the set's own folder also holds the test images
            options["unlabelled"] = rest = out / "unlabelled"
            rest.mkdir(parents=True, exist_ok=True)
            for path, _ in rows[count:]:
                shutil.copy(path, rest)
        settings = TrainSettings(seed=seed, start_from=start or None)
        return trained(rows[:count], out, settings.model_copy(update=dict(way.train)), **options)

    def _test(self, name: str, out: Path, changed: bool) -> dict[str, float]:
        reader = glyphline.Reader(model := out / "model.onnx")
        tests = self._rows(name, "test.csv")
        read = ((path.name, text, reader.read(path).text) for path, text in tests)
        (out / "wrong.json").write_text(json.dumps(wrong := [r for r in read if r[1] != r[2]]))
        result = {PLAIN: 1 - len(wrong) / len(tests), "MB": model.stat().st_size / 1e6}
        for title, change in list(CHANGES.items())[1:] if changed else ():
            right = (reader.read(change(image)).text == text for image, text in self._tests(name))
            result[title] = statistics.fmean(right)
        return result

    def _untouched(self, name: str) -> dict[str, float]:
        assert self._ppocr
        recogniser = Recogniser(find_recogniser(self._ppocr))

        accuracy = statistics.fmean(
            recogniser.read(preprocess(image, RECOGNISER_HEIGHT, 3)) == text
            for image, text in self._tests(name)
        )
        return {"seconds": 0, PLAIN: accuracy, "MB": recogniser.files.network.stat().st_size / 1e6}

    def _tests(self, name: str) -> list[tuple[Image.Image, str]]:
        return [(decode(path).convert("RGB"), text) for path, text in self._rows(name, "test.csv")]

    def _rows(self, name: str, file: str) -> list[Row]:
        return rows_of(self._data, self._work, name, file)


def by_labels(
    benchmark: Benchmark, sets: list[str], labels: list[str], ways: list[str]
) -> Iterator[list[str]]:
    mean = benchmark.mean
    yield from (["Labels", "Start", *(f"`{name}`" for name in sets)], ["---"] * (2 + len(sets)))
    for row in ((count, way) for count in labels for way in ways):
        cells = (f"{mean(n, *row, PLAIN):.1%} in {mean(n, *row, 'seconds'):.0f} s" for n in sets)
        yield [row[0], WAYS[row[1]].title, *cells]


def plot(benchmark: Benchmark, sets: list[str], ways: list[str], file: Path) -> None:
    figure = Figure((2.6 * len(sets), 3), layout="constrained")
    for name, axes in zip(sets, figure.subplots(1, len(sets), sharey=True), strict=True):
        counts = {benchmark.count(name, labels): labels for labels in LABELS}
        for way in ways:
            right = [100 * benchmark.mean(name, labels, way, PLAIN) for labels in counts.values()]
            axes.plot(list(counts), right, marker="o", label=WAYS[way].title)
        axes.set(title=name, xscale="log", xlabel="Labels")
        axes.set_xticks(list(counts), [f"{count:,}" for count in counts])
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    figure.axes[0].set(ylabel="Test images read right, %", ylim=(None, 100))
    axes.legend(loc="lower right")
    figure.savefig(file, dpi=100)


def by_change(benchmark: Benchmark, sets: list[str]) -> Iterator[list[str]]:
    yield from (["Test images", *(f"`{name}`" for name in sets)], ["---"] * (1 + len(sets)))
    for title in list(CHANGES)[1:]:
        yield [title, *(f"{benchmark.mean(name, HEADLINE, 'base', title):.1%}" for name in sets)]


def by_way(benchmark: Benchmark, sets: list[str], ways: list[str]) -> Iterator[list[str]]:
    yield ["Start", *(f"`{name}`" for name in sets), "Training", "File"]
    yield ["---"] * (3 + len(sets))
    for way in ways:
        accuracies, seconds, megabytes = (
            [benchmark.mean(name, HEADLINE, way, key) for name in sets]
            for key in (PLAIN, "seconds", "MB")
        )
        yield [
            WAYS[way].title,
            *(f"{accuracy:.1%}" for accuracy in accuracies),
            f"{min(seconds):.0f} to {max(seconds):.0f} s" if any(seconds) else "None",
            f"{max(megabytes):.1f} MB",
        ]


def main(
    data: Data,
    work: Work = None,
    only: Only = None,
    labels: Annotated[list[str] | None, typer.Option(help="A count, or all; repeatable.")] = None,
    ppocr: Annotated[Path | None, typer.Option(resolve_path=True, help="A recogniser.")] = None,
    way: Annotated[
        list[str] | None, typer.Option(help=f"Only these: {', '.join(WAYS)}; repeatable.")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="The most for 100 labels.")] = SEEDS,
) -> None:
    for name in way or ():
        if name not in WAYS or (WAYS[name].start == "ppocr" and not ppocr):
            raise typer.BadParameter(f"{name} is no way, or needs --ppocr")
    with tempfile.TemporaryDirectory() as scratch:
        (work := work or Path(scratch)).mkdir(parents=True, exist_ok=True)
        benchmark, sets, rows = Benchmark(data, work, ppocr, seeds), only or list(SETS), []
        with chdir(work):  # where MLflow's store goes
            if labels or not way:
                counts = labels or list(LABELS)
                rows += [
                    *by_labels(benchmark, sets, counts, ["base", "tuned"] if ppocr else ["base"]),
                    [],
                ]
                rows += [*by_change(benchmark, sets), []] if HEADLINE in counts else []
            if way or ppocr:
                rows += by_way(benchmark, sets, way or list(WAYS))
    print_table(rows)


if __name__ == "__main__":
    typer.run(main)
