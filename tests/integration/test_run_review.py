"""What a reviewer finds in MLflow, through its client."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import (
    all_runs,
    mlflow_client,
    read_json,
    succeeds,
    write,
)

from glyphline.tracking.run import with_paragraph

TRAIN = "train {} -S train.steps=2 -S train.validations=1 -S train.start_from=scratch"

pytestmark = pytest.mark.usefixtures("empty_store")


def by_name():
    return {run.info.run_name: run for run in all_runs(mlflow_client("."))}


def test_the_run_holds_the_machine_the_choices_and_the_pictures(project):
    client = mlflow_client(project)
    (run,) = all_runs(client)
    assert run.data.metrics["system/system_memory_usage_megabytes"] > 0
    assert "`train.size=small`: " in run.data.tags["mlflow.note.content"]
    folder = Path(client.download_artifacts(run.info.run_id, "", "."))
    for name in "report.html", "suspects.csv":
        assert (folder / "report" / name).read_bytes() == (project / "report" / name).read_bytes()
    with Image.open(folder / "training/augmentations.png") as picture:
        first, second = (np.asarray(picture)[48:, left : left + 220] for left in (16, 252))
    assert first.std() > 0
    assert not np.array_equal(first, second)
    with Image.open(folder / "training/readings-over-time.png") as picture:
        assert (np.asarray(picture) == (0x15, 0x60, 0x3A)).all(axis=2).any()  # a right reading


@pytest.mark.slow
def test_one_changed_label_changes_the_digest_and_runs_are_numbered(project):
    write("mine.csv", "key,text\n007_501.png,117\n")
    line = "convert {} --out records -S convert.height=16 -S convert.corrections=mine.csv"
    succeeds(line, project / "images")
    shutil.copy(project / "mlflow.db", ".")
    succeeds(TRAIN, "records")
    first, second = (by_name()[f"images #{n}"].inputs.dataset_inputs[0].dataset for n in (1, 2))
    assert first.name == second.name == "images"
    assert first.digest != second.digest
    assert read_json("records/dataset.json")["data_hash"].startswith(second.digest)


def test_a_description_keeps_what_a_user_wrote():
    text = with_paragraph("Tried a new camera.", "Test: ", "90%")
    assert with_paragraph(text, "Test: ", r"95% \1") == "Tried a new camera.\n\nTest: 95% \\1"
    assert with_paragraph(text, "See: ", "[it](link)").startswith("See: ")
