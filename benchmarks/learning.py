"""Accuracy, time and speed of training: `python benchmarks/learning.py DATA`.

DATA holds the public sets that `cases.py` names. Everything takes about two and a half hours.
With --work, data and finished measurements are kept, and a second call goes on from there.
"""

import logging
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import cases
import throughput
import typer
from baseline import Baseline
from cases import CAPTCHA_V2, VARIABLE_WIDTH, Case
from photos import kept

from glyphline.pipeline.train.fit import TrainState, fit
from glyphline.pipeline.train.hardware import has_bfloat16
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.pipeline.train.training import load_and_plan
from glyphline.records.manifest import Manifest

log = logging.getLogger("glyphline.benchmark")

Row = tuple[str, str]

_GOAL = 0.95
_RACE_SEEDS = 3
_RACE_CHECKS = 72  # about one for each pass over the data, as the baseline gets
_BASELINE_LIMIT = 30  # times glyphline's median, after which the baseline is stopped


class _ReachedError(Exception):
    pass


class Benchmark:
    def __init__(self, data: Path, work: Path) -> None:
        self._data, self._work = data, work

    def parts(self) -> dict[str, Callable[[], Iterator[Row]]]:
        return {case.name: partial(self._accuracy, case) for case in cases.ACCURACY} | {
            "equal-time": self._equal_time,
            "race": self._race,
            "warm-start": self._warm_start,
            "speed": self._speed,
            "bfloat16": self._bfloat16,
        }

    def _accuracy(self, case: Case) -> Iterator[Row]:
        runs = [self._trained(case, seed) for seed in range(case.seeds)]
        scores, longest = [run["accuracy"] for run in runs], max(run["seconds"] for run in runs)
        given = "".join(f", `train.{key}={value}`" for key, value in case.train.items())
        spread = f" (mean of {case.seeds} seeds, least {min(scores):.1%})" * (case.seeds > 1)
        yield (
            f"`{case.name}`{given}",
            f"{statistics.fmean(scores):.1%} of {runs[0]['count']:,}{spread}, "
            f"CER {statistics.fmean(run['cer'] for run in runs):.2%}, "
            f"in {'at most ' * (case.seeds > 1)}{longest / 60:.1f} min",
        )

    def _equal_time(self) -> Iterator[Row]:
        allowed = self._trained(VARIABLE_WIDTH, 0)["seconds"]

        def measure() -> dict[str, float]:
            baseline, spent = Baseline(self._native(VARIABLE_WIDTH), 0), 0.0
            best: tuple[tuple[float, float], Any] | None = None
            for epoch, seconds in enumerate(baseline.epochs(), start=1):
                result, spent = baseline.score("val"), spent + seconds
                log.info("Baseline epoch %d: %.1f%% of characters wrong.", epoch, 100 * result.cer)
                if best is None or (result.accuracy, -result.cer) > best[0]:
                    best = (result.accuracy, -result.cer), baseline.network.get_weights()
                if spent >= allowed:
                    break
            assert best
            baseline.network.set_weights(best[1])
            return vars(baseline.score("test")) | {"seconds": spent, "epochs": epoch}

        run = self._kept("baseline-equal-time", measure)
        yield (
            "The baseline on `variable_width`, given that time",
            f"{run['accuracy']:.1%}, CER {run['cer']:.2%}, in {run['seconds'] / 60:.1f} min "
            f"({run['epochs']} epochs)",
        )

    def _race(self) -> Iterator[Row]:
        def median(start: str) -> float:
            return statistics.median(
                self._kept(f"race-{start}-{seed}", partial(self._time_to_goal, start, seed))[
                    "seconds"
                ]
                for seed in range(_RACE_SEEDS)
            )

        from_base, ours = median("builtin"), median("scratch")

        def measure() -> dict[str, float]:
            baseline, spent = Baseline(self._native(CAPTCHA_V2), 0), 0.0
            for epoch, seconds in enumerate(baseline.epochs(), start=1):
                accuracy, spent = baseline.score("val").accuracy, spent + seconds
                log.info("Baseline epoch %d: %.1f%% after %.0f s.", epoch, 100 * accuracy, spent)
                if accuracy >= _GOAL or spent >= _BASELINE_LIMIT * ours:
                    break
            return {"seconds": spent, "accuracy": accuracy, "epochs": epoch}

        run = self._kept("baseline-race", measure)
        reached = run["accuracy"] >= _GOAL
        theirs = "needs" if reached else f"is at {run['accuracy']:.0%} when stopped after"
        yield (
            f"Time to {_GOAL:.0%} validation accuracy on `{CAPTCHA_V2.name}`",
            f"{from_base:.1f} s from the base and {ours:.1f} s from scratch (medians of "
            f"{_RACE_SEEDS} seeds). The baseline {theirs} {run['seconds']:.0f} s ({run['epochs']} "
            f"epochs): {'' if reached else 'at least '}{run['seconds'] / from_base:.0f} and "
            f"{run['seconds'] / ours:.0f} times as long",
        )

    def _time_to_goal(self, start: str, seed: int) -> dict[str, float]:
        def stop_at_goal(state: TrainState, _: object) -> None:
            if state.best and state.best.validation.accuracy >= _GOAL:
                raise _ReachedError

        records, started = self._records(CAPTCHA_V2), time.perf_counter()
        settings = TrainSettings(seed=seed, validations=_RACE_CHECKS, start_from=Path(start))
        training = load_and_plan(records, settings)
        try:
            fit(training.model, training.batches, training.plan, callbacks=[stop_at_goal])
        except _ReachedError:
            return {"seconds": time.perf_counter() - started}
        return {"seconds": float("inf")}

    def _warm_start(self) -> Iterator[Row]:
        few, all_of_them = self._records(cases.FEW_CAPITALS), self._records(cases.MANY_CAPITALS)
        run = partial(cases.run_stages, few, all_of_them)
        cold, warm = (
            self._kept(name, partial(run, self._model(name), TrainSettings(start_from=Path(name))))
            for name in ("scratch", "builtin")
        )
        yield (
            f"5-of-25 captchas from {Manifest.load(few).counts['train']} training images",
            f"{cold['accuracy']:.1%} of {cold['count']:,} from scratch, and "
            f"{warm['accuracy']:.1%} from the base",
        )

    def _speed(self) -> Iterator[Row]:
        digits, captchas = (
            self._kept(f"speed-{case.name}", partial(throughput.measure, self._records(case)))
            for case in (cases.MNIST, CAPTCHA_V2)
        )
        yield (
            "`tf.data` on MNIST records, without augmentation",
            f"{digits['feed']:,.0f} images a second: {digits['feed'] / digits['per_record']:.1f} "
            f"times per-record parsing, and {digits['feed'] / digits['step']:.0f} times what the "
            f"step takes ({digits['augmented_feed'] / digits['step']:.1f} with augmentation)",
        )
        yield (
            f"The training step on `{CAPTCHA_V2.name}`",
            f"{captchas['step']:,.0f} images a second, or {captchas['gflops']:.0f} GFLOP/s. The "
            f"augmented feed gives {captchas['augmented_feed'] / captchas['step']:.1f} times that",
        )

    def _bfloat16(self) -> Iterator[Row]:
        records = self._records(cases.COMPOSED)
        step = self._kept("bfloat16", partial(throughput.by_precision, records))
        yield (
            f"The training step in {'' if has_bfloat16() else 'emulated '}bfloat16",
            f"{step['bfloat16']:.1f} ms, against {step['float32']:.1f} ms in float32",
        )

    def _trained(self, case: Case, seed: int) -> dict[str, float]:
        name, records = f"{case.name}-{seed}", self._records(case)
        settings = TrainSettings(seed=seed, **case.train)
        return self._kept(
            name, partial(cases.run_stages, records, records, self._model(name), settings)
        )

    def _model(self, name: str) -> Path:
        return self._work / "models" / name

    def _records(self, case: Case) -> Path:
        return case.records(self._data, self._work)

    def _native(self, case: Case) -> Path:
        summary = Manifest.load(self._records(case)).summary
        assert summary
        return self._records(case.at_height(summary.sizes[3]))

    def _kept(self, name: str, measure: Callable[[], dict[str, float]]) -> dict[str, float]:
        return kept(self._work / f"{name}.json", measure)


def main(
    data: Annotated[Path, typer.Argument(exists=True, file_okay=False, resolve_path=True)],
    work: Annotated[Path | None, typer.Option(resolve_path=True, help="A folder to keep.")] = None,
    only: Annotated[list[str] | None, typer.Option(help="A part to measure; repeatable.")] = None,
) -> None:
    logging.getLogger("glyphline").addHandler(logging.StreamHandler())
    logging.getLogger("glyphline").setLevel(logging.INFO)
    with tempfile.TemporaryDirectory() as scratch:
        (work := work or Path(scratch)).mkdir(parents=True, exist_ok=True)
        parts = Benchmark(data, work).parts()
        if unknown := set(only or ()) - parts.keys():
            raise typer.BadParameter(f"{min(unknown)} is not one of {', '.join(parts)}")
        with chdir(work):  # where MLflow's store goes
            rows = [row for name in only or parts for row in parts[name]()]
    print("| | Result |\n|---|---|")
    print(*(f"| {what} | {result} |" for what, result in rows), sep="\n")


if __name__ == "__main__":
    typer.run(main)
