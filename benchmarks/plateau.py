"""How dependably training leaves the CTC plateau: `python benchmarks/plateau.py SOURCE`.

Each seed trains for the first steps of the default schedule, with and without the flat start, and
with no restart. Only the training and validation splits are used.
"""

import tempfile
from itertools import product
from pathlib import Path
from typing import Annotated

import typer

import glyphline
from glyphline.core.progress import tracked
from glyphline.pipeline.train.optimiser import Schedule
from glyphline.pipeline.train.settings import DEFAULT_FLAT_START, TrainSettings
from glyphline.pipeline.train.trainer import SampleLosses, Trainer
from glyphline.pipeline.train.training import load_and_plan


def accuracy_after(steps: int, records: Path, settings: TrainSettings) -> float:
    training = load_and_plan(records, settings)
    plan, batches = training.plan, iter(training.batches.training(0))
    trainer = Trainer(training.model, plan, training.hardware, plan.seed, SampleLosses(0))
    schedule = Schedule.of(plan.steps, plan.learning_rate, plan.flat_start)
    for step in range(1, steps + 1):
        trainer.step(batches, schedule.at(step))
    return trainer.validate(training.batches.validation).accuracy


def main(
    source: Path,
    seeds: Annotated[int, typer.Option(min=1)] = 10,
    steps: Annotated[int, typer.Option(min=1)] = 200,
) -> None:
    results: dict[int, list[float]] = {0: [], DEFAULT_FLAT_START: []}
    with tempfile.TemporaryDirectory() as scratch:
        records = glyphline.convert(source, Path(scratch, "records")).folder
        for seed, flat_start in tracked(product(range(seeds), results), "training", 2 * seeds):
            settings = TrainSettings(seed=seed, flat_start=flat_start, start_from=Path("scratch"))
            results[flat_start].append(accuracy_after(steps, records, settings))
    print("| `train.flat_start` | Seeds above 80% | Validation accuracy by seed, % |")
    print("|---|---|---|")
    for flat_start, scores in results.items():
        each = " ".join(f"{100 * score:.0f}" for score in scores)
        print(f"| {flat_start} | {sum(score > 0.8 for score in scores)} of {seeds} | {each} |")


if __name__ == "__main__":
    typer.run(main)
