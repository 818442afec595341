"""How dependably training leaves the CTC plateau: `python benchmarks/plateau.py SOURCE`.

Each seed trains for the first steps of the default schedule, with and without the flat start.
Only the training and validation splits are used.
"""

import tempfile
from itertools import product
from pathlib import Path
from typing import Annotated

import typer

import glyphline
from glyphline.alphabet import Alphabet
from glyphline.data.manifest import Manifest
from glyphline.learning.feed import training_batches, validation_batches
from glyphline.learning.network import build_network
from glyphline.learning.quiet_keras import keras
from glyphline.learning.settings import TrainSettings
from glyphline.learning.trainer import Trainer
from glyphline.progress import tracked


def accuracy_after(steps: int, records: Path, settings: TrainSettings) -> float:
    manifest = Manifest.load(records)
    alphabet = Alphabet(manifest.alphabet)
    keras.utils.set_random_seed(settings.seed)
    training = training_batches(manifest.checked_shards(records, "train"), manifest, settings)
    validation = validation_batches(manifest.checked_shards(records, "val"), manifest)
    network = build_network(
        manifest.height, manifest.channels, alphabet.class_count, settings.frame_width
    )
    trainer = Trainer(network, alphabet, settings)
    for batch in training.take(steps):
        trainer.step(batch)
    return trainer.validate(validation).score.accuracy


def main(
    source: Path,
    seeds: Annotated[int, typer.Option(min=1)] = 10,
    steps: Annotated[int, typer.Option(min=1)] = 400,
) -> None:
    results: dict[int, list[float]] = {0: [], TrainSettings().flat_start: []}
    with tempfile.TemporaryDirectory() as scratch:
        records = glyphline.convert(source, Path(scratch, "records")).folder
        for seed, flat_start in tracked(product(range(seeds), results), "training", 2 * seeds):
            settings = TrainSettings(seed=seed, flat_start=flat_start)
            results[flat_start].append(accuracy_after(steps, records, settings))
    print(
        "| `train.flat_start` | Seeds above 80% | Validation accuracy by seed, % |\n|---|---|---|"
    )
    for flat_start, scores in results.items():
        each = " ".join(f"{100 * score:.0f}" for score in scores)
        print(f"| {flat_start} | {sum(score > 0.8 for score in scores)} of {seeds} | {each} |")


if __name__ == "__main__":
    typer.run(main)
