"""Writing what a training has made into the model's folder."""

import json
from collections.abc import Sequence
from pathlib import Path

import onnx

from glyphline.core.quiet_tensorflow import keras
from glyphline.core.scores import Candidate
from glyphline.files.stored import file_sha256
from glyphline.model import trained
from glyphline.model_info import ModelInfo
from glyphline.pipeline.train.run_logger import write_history
from glyphline.pipeline.train.setup import Setup
from glyphline.pipeline.train.train_state import TrainState
from glyphline.tracking.run import Run
from glyphline.versioning.repository import Revision


def model_info(setup: Setup, run: Run, revision: Revision | None) -> ModelInfo:
    lesson = setup.lesson
    return ModelInfo(
        **setup.manifest.model_dump(include={"alphabet", "height", "channels", "data_hash"}),
        frame_width=setup.plan.frame_width,
        merge_repeated=setup.alphabet.merge_repeated,
        preprocessing=setup.manifest.preprocessing,
        both_ways_up=setup.look.both_ways_up,
        trims_padding=setup.trims_padding,
        second_look=True,
        last_fit=setup.plan.last_fit,
        start=setup.start.kind,
        pretrained=lesson.pretrained if lesson else setup.start.pretrained,
        model_labelled=len(lesson.labels) if lesson else 0,
        run_id=run.id,
        experiment=run.experiment,
        git_commit=revision.commit if revision else None,
        git_dirty=bool(revision and revision.dirty),
    )


def save_model(
    folder: Path,
    network: keras.Model,
    info: ModelInfo,
    setup: Setup,
    state: TrainState,
    compared: Sequence[Candidate],
) -> trained.TrainedModel:
    network.save(folder / trained.NETWORK_FILE)
    write_history(folder / trained.HISTORY_FILE, state)
    scores = json.dumps(state.kept.validation.metrics(), indent=2)
    (folder / trained.VALIDATION_FILE).write_text(scores + "\n")
    if setup.tuning:
        onnx.save(setup.tuning.features.frozen.graph, folder / trained.FROZEN_FILE)
    if setup.lesson and setup.lesson.offered:
        setup.lesson.write_labels(folder / trained.LABELS_FILE)
    model = trained.TrainedModel(
        info=info,
        network_sha256=file_sha256(folder / trained.NETWORK_FILE),
        frozen_sha256=file_sha256(folder / trained.FROZEN_FILE) if setup.tuning else None,
        best_step=state.kept.step,
        val_accuracy=state.kept.validation.score.accuracy,
        base_cell_height=setup.plan.base_cell_height,
        val_count=state.kept.validation.score.count,
        hard_samples=state.kept.hard_samples,
        compared=list(compared),
    )
    model.save(folder)
    return model
