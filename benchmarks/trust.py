"""Whether a model from 100 labels knows which readings to trust: `python benchmarks/trust.py DATA`.

DATA holds `photos/NAME.zip` and `scenes/NAME.zip`. Each model gets the first rows of a pool, with
no boxes and no setting but its seed, and its exported file reads `test.csv`. With --work, finished
measurements are kept, and a second call goes on from there. It needs Linux.
"""

import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import few_labels
import photos
import scenes
import typer
from photos import Data, Only, Row, Work, kept, side_by_side, trained
from results_page import print_tables

import glyphline
from glyphline.pipeline.evaluate.evaluate import evaluate
from glyphline.pipeline.evaluate.settings import EvaluateSettings
from glyphline.pipeline.prepare.rendered import RenderedSettings, write_rendered
from glyphline.pipeline.register.register import register
from glyphline.pipeline.register.settings import RegisterSettings
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.reading.onnx_model import OnnxModel
from glyphline.report.calibration import Outcome, calibration_error

_LABELS, _MORE_LABELS, _SEEDS = 100, 400, 3
_OTHERS, _MAX_FROM_POOL = 100, 300  # images of each unlike set, and to read with --on-pool
_DRAWS = 200  # of outcomes, for the calibration error that chance alone gives
_TIMED = ("wire_markers",)
_PROMOTED = "wire_markers", "words_iiit5k"
_METER, _NEGATIVE, _ROLLED_OVER = (
    r"9[0-9]{3}\.[0-9]",
    r"-[1-9][0-9]{3}\.[0-9]",
    r"10[0-9]{3}\.[0-9]",
)

Table = list[list[str]]


class Benchmark(NamedTuple):
    data: Path
    work: Path
    on_pool: bool  # the rest of the pool then stands in for the test set

    def rows(self, name: str, file: str) -> list[Row]:
        if name in photos.SETS:
            return photos.rows_of(self.data, self.work, name, file)
        whole = self._scenes.rows(scenes.Case(name), file)
        return [Row(row.image, row.text) for row in whole]

    def split(self, name: str, labels: int = _LABELS) -> tuple[list[Row], list[Row]]:
        """The rows to train on, and those to read."""
        pool = self.rows(name, "pool.csv")
        if not self.on_pool:
            return pool[:labels], self.rows(name, "test.csv")
        labels = min(labels, len(pool) * 2 // 3)
        return pool[:labels], pool[labels:][-_MAX_FROM_POOL:]

    def folder(self, name: str, seed: int, labels: int = _LABELS) -> Path:
        """The other benchmarks' own, where they train the same model."""
        if self.on_pool:
            return self.work / f"{name}-{labels}-{seed}-pool"
        if name in scenes.SETS:
            return self._scenes.folder(scenes.Case(name, typed=True), seed)
        return few_labels.Benchmark(self.data, self.work, None, 1).folder(
            name, labels, "base", seed
        )

    def measured(self, name: str, seed: int, labels: int = _LABELS) -> dict[str, float]:
        (out := self.folder(name, seed, labels)).mkdir(exist_ok=True)
        labelled, tests = self.split(name, labels)
        kind = photos.SETS if name in photos.SETS else scenes.SETS
        others = {other: self.split(other)[1][:_OTHERS] for other in kind if other != name}
        kept(out / "trained.json", partial(trained, labelled, out, TrainSettings(seed=seed)))
        return kept(out / "trusted.json", partial(_test, out / "model.onnx", tests, others))

    @property
    def _scenes(self) -> scenes.Benchmark:
        return scenes.Benchmark(self.data, self.work)

    def promoted(self, champion: Path, challenger: Path) -> dict[str, float]:
        """In a registry of their own."""

        def measure() -> dict[str, float]:
            with tempfile.TemporaryDirectory() as store, chdir(store):
                for out in champion, challenger:
                    shutil.rmtree(report := Path("report"), ignore_errors=True)
                    evaluate(
                        model := out / "model.onnx", out / "records", report, EvaluateSettings()
                    )
                    promotion = register(model, report, RegisterSettings(), out / "records")[
                        0
                    ].promotion
            assert promotion
            return {"promoted": promotion.alias == "champion"}

        return kept(challenger / f"against-{champion.name}.json", measure)

    def timed(self, name: str) -> dict[str, float]:
        """The seconds that `glyphline train` takes, without cross-validation and with it."""

        def seconds(*options: str) -> float:
            line = [sys.executable, "-m", "glyphline", "train", str(out / "records"), *options]
            started = time.perf_counter()
            subprocess.run([*line, "--out", "timed"], cwd=out, capture_output=True, check=True)
            return time.perf_counter() - started

        def measure() -> dict[str, float]:
            return {"without": seconds("-S", "train.last_fit=false"), "with": seconds()}

        return kept((out := self.folder(name, 0)) / "timed.json", measure)

    def new_formats(self) -> dict[str, float]:
        """On rendered displays, whose texts then change."""

        def rendered(name: str, pattern: str, style: str, seed: int) -> list[Row]:
            if not (folder := self.work / f"rendered-{name}").exists():
                folder.mkdir()
                settings = {"count": _LABELS, "pattern": pattern, "styles": style, "seed": seed}
                write_rendered(folder, RenderedSettings.model_validate(settings))
            rows = map(json.loads, (folder / "labels.jsonl").read_text().splitlines())
            return [Row(folder / row["image"], row["text"]) for row in rows]

        def measure() -> dict[str, float]:
            seed = 10 * self.on_pool
            first, second = self.folder("segments", 0), self.folder("drum", 0)
            trained(rendered(f"meter{seed}", _METER, "segments", seed), first, TrainSettings())
            drums = rendered(f"drum{seed}", "[0-9]{6}", "drum", seed + 1)
            trained(drums, second, TrainSettings(start_from=first / "keras"))
            same, negative, rolled = (
                rendered(f"test{seed + at}", pattern, "segments", seed + at)
                for at, pattern in enumerate((_METER, _NEGATIVE, _ROLLED_OVER), start=2)
            )
            signs = glyphline.Reader(first / "model.onnx").read_many(row.image for row in negative)
            return {
                "same": _accuracy(first, same),
                "sign read": statistics.fmean(each.text.startswith("-") for each in signs),
                "sign lost": statistics.fmean(
                    not (r.doubtful or r.text.startswith("-")) for r in signs
                ),
                "rolled over": _accuracy(first, rolled),
                "after drums": _accuracy(second, same),
            }

        return kept(self.work / f"new-formats{'-pool' * self.on_pool}.json", measure)


def _accuracy(out: Path, rows: Sequence[Row]) -> float:
    reader = glyphline.Reader(out / "model.onnx")
    return statistics.fmean(reader.read(image).text == text for image, text in rows)


def _test(model: Path, tests: Sequence[Row], others: dict[str, list[Row]]) -> dict[str, float]:
    reader, estimate, rng = (
        glyphline.Reader(model),
        OnnxModel(model).info.estimate,
        random.Random(0),
    )
    assert estimate
    readings = [reader.read(image) for image, _ in tests]
    outcomes = [
        Outcome(r.confidence, r.text == row.text, r.doubtful)
        for r, row in zip(readings, tests, strict=True)
    ]
    sure = [each.right for each in outcomes if not each.doubtful]
    drawn = (
        [Outcome(r.confidence, rng.random() < r.confidence) for r in readings]
        for _ in range(_DRAWS)
    )
    return {
        "count": len(tests),
        "right": sum(each.right for each in outcomes),
        "sure": len(sure),
        "sure and right": sum(sure),
        "unfamiliar": statistics.fmean(each.reason == "unfamiliar" for each in readings),
        "estimate": estimate.accuracy,
        "ece": calibration_error(outcomes),
        "chance": statistics.fmean(map(calibration_error, drawn)),
    } | {
        f"unlike {name}": statistics.fmean(reader.read(image).doubtful for image, _ in rows)
        for name, rows in others.items()
    }


def _by_set(runs: dict[str, list[dict[str, float]]]) -> Iterator[list[str]]:
    def figures(own: list[dict[str, float]]) -> list[float]:
        total = {key: sum(run[key] for run in own) for key in own[0]}
        unlike = [total[key] / len(own) for key in total if key.startswith("unlike")]
        return [
            total["right"] / total["count"],
            statistics.fmean(abs(run["estimate"] - run["right"] / run["count"]) for run in own),
            total["sure and right"] / max(1, total["sure"]),
            total["sure and right"] / total["right"],
            statistics.fmean(unlike),
            total["ece"] / len(own),
            total["chance"] / len(own),
        ]

    by_set = {f"`{name}`": figures(own) for name, own in runs.items()}
    by_set["Mean"] = list(map(statistics.fmean, zip(*by_set.values(), strict=True)))
    for title, (*shares, error, chance) in by_set.items():
        yield [title, *(f"{share:.1%}" for share in shares), f"{error:.3f}", f"{chance:.3f}"]


def _promotions(benchmark: Benchmark, name: str) -> list[str]:
    def accuracy(seed: int, labels: int) -> float:
        run = benchmark.measured(name, seed, labels)
        return run["right"] / run["count"]

    def promoted(pairs: Sequence[tuple[Path, Path]]) -> str:
        times = sum(benchmark.promoted(*pair)["promoted"] for pair in pairs)
        return f"{times:.0f} of {len(pairs)}"

    few = [benchmark.folder(name, seed) for seed in range(_SEEDS)]
    more = benchmark.folder(name, 0, _MORE_LABELS)
    gain = accuracy(0, _MORE_LABELS) - statistics.fmean(accuracy(s, _LABELS) for s in range(_SEEDS))
    reseeded = [(one, other) for one in few for other in few if one != other]
    return [
        f"`{name}`",
        f"{100 * gain:+.1f} points",
        promoted([(one, more) for one in few]),
        promoted(reseeded),
    ]


def tables(benchmark: Benchmark, names: Sequence[str], seeds: int) -> dict[str, Table]:
    """By their headings in docs/results.md. Promotion needs all the seeds."""
    for name in (*photos.SETS, *scenes.SETS):  # here, and not in two processes at once
        benchmark.split(name)
    sets = {
        name: range(seeds if name in photos.SETS else 1) for name in names if name != "rendered"
    }
    promoted = [name for name in _PROMOTED if name in sets and seeds == _SEEDS]
    jobs = [
        partial(benchmark.measured, name, seed) for name in reversed(sets) for seed in sets[name]
    ]
    jobs += [partial(benchmark.measured, name, 0, _MORE_LABELS) for name in promoted]
    side_by_side([*[benchmark.new_formats] * ("rendered" in names), *jobs])
    side_by_side([partial(_promotions, benchmark, name) for name in promoted])

    def table(header: str, body: Sequence[list[str]]) -> Table:
        return [cells := header.split(" | "), ["---"] * len(cells), *body]

    runs = {name: [benchmark.measured(name, seed) for seed in sets[name]] for name in sets}
    found = {
        "Which readings to trust": table(
            "Set | Right | Error of the estimate | Right if not doubtful | Right readings kept | "
            "Unlike sets doubtful | Calibration error | By chance",
            list(_by_set(runs)) if runs else [],
        ),
        "Promotion": table(
            "Set | Gain from 400 labels | Promoted | Promoted for another seed",
            [_promotions(benchmark, name) for name in promoted],
        ),
    }
    times = {name: benchmark.timed(name).values() for name in _TIMED if name in sets}
    found["The cost of cross-validation"] = table(
        "Set | Without | With | Times as long",
        [
            [f"`{name}`", f"{a:.0f} s", f"{b:.0f} s", f"{b / a:.2f}"]
            for name, (a, b) in times.items()
        ],
    )
    if "rendered" in names:
        shares = {key: f"{share:.0%}" for key, share in benchmark.new_formats().items()}
        found["New formats"] = table(
            "The model reads | Result",
            [
                ["More of the same", f"{shares['same']} are right."],
                [
                    "Negative numbers",
                    f"{shares['sign read']} have their sign, and "
                    f"{shares['sign lost']} lose it without being doubtful.",
                ],
                [
                    "Numbers that have rolled over to `10000.0`",
                    f"{shares['rolled over']} are right.",
                ],
                [
                    "More of the same, after fine-tuning on drums",
                    f"{shares['after drums']} are right.",
                ],
            ],
        )
    return found


def main(
    data: Data,
    work: Work = None,
    only: Only = None,
    seeds: Annotated[int, typer.Option(min=1, max=_SEEDS, help="For the sets of crops.")] = _SEEDS,
    on_pool: Annotated[bool, typer.Option(help="Leave test.csv alone.")] = False,
) -> None:
    names = only or [*photos.SETS, *scenes.SETS, "rendered"]
    with tempfile.TemporaryDirectory() as scratch:
        (work := work or Path(scratch)).mkdir(parents=True, exist_ok=True)
        print_tables(tables(Benchmark(data, work, on_pool), names, seeds))


if __name__ == "__main__":
    typer.run(main)
