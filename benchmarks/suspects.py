"""How well `suspects.csv` finds wrong labels: `python benchmarks/suspects.py SOURCE`.

Each seed changes one character in a share of the labels, and trains with default parameters.
"""

import csv
import random
import tempfile
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path
from typing import Annotated

import typer
from cases import run_stages

import glyphline
from glyphline.files.spreadsheets import write_csv
from glyphline.images.samples import SPLITS
from glyphline.model.sample_facts import SampleFacts
from glyphline.pipeline.evaluate.suspects import rank_suspects
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.reading.onnx_model import OnnxModel
from glyphline.records.manifest import Manifest
from glyphline.report import SUSPECTS_FILE

_CHANGED, _TOP = 0.02, 0.05


def corrupted_labels(clean: glyphline.Dataset, seed: int) -> dict[str, str]:
    rng, corrupted = random.Random(seed), {}
    for record in rng.sample(list(clean), round(_CHANGED * len(clean))):
        at = rng.randrange(len(record.text))
        other = rng.choice(clean.alphabet.replace(record.text[at], ""))
        corrupted[record.key] = record.text[:at] + other + record.text[at + 1 :]
    return corrupted


def found(ranked: Sequence[str], corrupted: dict[str, str]) -> str:
    places = [place for place, key in enumerate(ranked, start=1) if key in corrupted]
    within = sum(place <= _TOP * len(ranked) for place in places)
    return f"{within} of {len(corrupted)} | {max(places)}"


def measure(source: Path, seed: int) -> str:
    corrupted = corrupted_labels(glyphline.convert(source, "clean"), seed)
    write_csv(Path("corrupted.csv"), ("key", "text"), corrupted.items(), numbers=True)
    records = glyphline.convert(source, f"records-{seed}", corrections="corrupted.csv").folder
    run_stages(
        records,
        records,
        model_dir := Path(f"model-{seed}"),
        TrainSettings(seed=seed, start_from=Path("scratch")),
    )
    onnx, report = model_dir.with_suffix(".onnx"), model_dir.with_suffix(".report")
    with (report / SUSPECTS_FILE).open(encoding="utf-8-sig", newline="") as file:
        ranked = [row["key"] for row in csv.DictReader(file)]

    model, manifest = OnnxModel(onnx), Manifest.load(records)
    shards = {split: manifest.checked_shards(records, split) for split in SPLITS}
    by_final_loss = [one.key for one in rank_suspects(model, shards, manifest, SampleFacts())]
    return f"| {seed} | {found(ranked, corrupted)} | {found(by_final_loss, corrupted)} |"


def main(
    source: Annotated[Path, typer.Argument(exists=True, resolve_path=True)],
    seeds: Annotated[int, typer.Option(min=1)] = 3,
    work: Annotated[Path | None, typer.Option(exists=True, help="A folder to keep.")] = None,
) -> None:
    with tempfile.TemporaryDirectory() as scratch, chdir(work or scratch):
        rows = [measure(source, seed) for seed in range(seeds)]
    print(f"| Seed | In the top {_TOP:.0%} | Last place | By final loss alone | Last place |")
    print("|---|---|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    typer.run(main)
