"""What is known of a model's single samples. It stays out of the exported file, which is shipped.

A file's name or a label is often a plate number, and a hash of one can be guessed back.
"""

import tempfile
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from glyphline.core.errors import GlyphlineError
from glyphline.files.stored import VersionedJson
from glyphline.images.boxes import Corners
from glyphline.model.trained import TrainedModel
from glyphline.report.held_out import HeldOutReading
from glyphline.tracking.run import Run, active_run
from glyphline.tracking.store import has_store, open_store


class SampleFacts(VersionedJson):
    FILE = "samples.json"  # in the run
    WRITER = "train"

    format_version: int = 1
    hard_samples: dict[str, float] = Field(default_factory=dict)  # as in `TrainedModel`
    boxes: dict[str, Corners | None] = Field(default_factory=dict)  # likewise
    held_out: dict[str, HeldOutReading] = Field(default_factory=dict)
    trained_on: str | None = None
    test_sketch: str = ""  # `register` adds it, to know this model's data again

    @classmethod
    def of(cls, trained: TrainedModel) -> "SampleFacts":
        shared = cls.model_fields.keys() - {"format_version", "test_sketch"}
        return cls(**{name: getattr(trained, name) for name in shared})

    def log_to(self, run: Run) -> None:
        with tempfile.TemporaryDirectory() as folder:
            self.save(Path(folder))
            run.log_file(Path(folder, self.FILE))


def facts_beside(model: Path, run_id: str) -> SampleFacts | None:
    for file in model.parent.glob(f"*/{TrainedModel.FILE}"):
        with suppress(GlyphlineError, OSError):  # another program's
            if (trained := TrainedModel.load(file.parent)).info.run_id == run_id:
                return SampleFacts.of(trained)
    return None


def sample_facts(run: Run | str, model: Path | None = None) -> SampleFacts:
    """From the folder that this run trained, if that lies beside `model`, or else from the run.

    The folder comes with `dvc pull`, and the run with a model that has left its project.
    """
    run_id = run if isinstance(run, str) else run.id
    if found := model and facts_beside(model, run_id):
        return found
    if isinstance(run, Run):
        content = run.file(SampleFacts.FILE)
        return SampleFacts.parse(content, SampleFacts.FILE) if content else SampleFacts()
    if has_store():
        with open_store() as client:
            if active_run(client, run_id):
                return sample_facts(Run(client, run_id, ""))
    return SampleFacts()
