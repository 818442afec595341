"""From a records folder to a trained Keras model, as one MLflow run."""

import csv
import logging
from pathlib import Path

from glyphline import tracking
from glyphline.alphabet import Alphabet
from glyphline.data.manifest import Manifest
from glyphline.learning.feed import training_batches, validation_batches
from glyphline.learning.fit import fit
from glyphline.learning.frames import check_labels_fit
from glyphline.learning.fused_norm import with_standard_layers
from glyphline.learning.network import build_network
from glyphline.learning.quiet_keras import keras
from glyphline.learning.settings import TrainSettings
from glyphline.learning.trained import HISTORY_FILE, NETWORK_FILE, Trained
from glyphline.outputs import whole_folder
from glyphline.quiet_tensorflow import tf
from glyphline.reading.model_info import ModelInfo
from glyphline.revision import current_revision
from glyphline.stored import file_sha256

log = logging.getLogger(__name__)

_HISTORY_COLUMNS = ("step", "train_loss", "learning_rate", "val_loss", "val_accuracy", "val_cer")
_POOR_ACCURACY = 0.5


def train(records: Path, out: Path, settings: TrainSettings) -> Trained:
    manifest = Manifest.load(records)
    train_shards = manifest.checked_shards(records, "train")
    val_shards = manifest.checked_shards(records, "val")
    check_labels_fit([*train_shards, *val_shards], settings.frame_width)

    keras.utils.set_random_seed(settings.seed)
    alphabet = Alphabet(manifest.alphabet)
    training = training_batches(train_shards, manifest, settings)
    validation = validation_batches(val_shards, manifest)
    device, revision = choose_device(), current_revision()
    history: list[dict[str, float]] = []

    with (
        whole_folder(out, Trained.FILE, [NETWORK_FILE, HISTORY_FILE]) as folder,
        tracking.start_run(settings.experiment, manifest.data_hash, revision) as run,
        tf.device(device),
    ):
        network = build_network(
            manifest.height, manifest.channels, alphabet.class_count, settings.frame_width
        )
        run.log_params(
            {
                **manifest.params,
                "data": manifest.model_dump(include={"alphabet", "counts", "height", "channels"}),
                "train": settings.model_dump(),
                "model": {"weights": network.count_params()},
            }
        )
        run.set_tags({"device": device})
        run.log_file(records / Manifest.FILE)
        log.info(
            "Training %s weights on %s images, on %s.",
            f"{network.count_params():,}",
            f"{manifest.counts['train']:,}",
            device.removeprefix("/device:"),
        )

        def report(step: int, metrics: dict[str, float]) -> None:
            run.log_metrics(metrics, step)
            if "val_loss" in metrics:
                history.append({"step": step, **metrics})

        best = fit(network, alphabet, training, validation, settings, report)
        with_standard_layers(network).save(folder / NETWORK_FILE)
        _write_history(folder / HISTORY_FILE, history)
        trained = Trained(
            info=ModelInfo(
                alphabet=manifest.alphabet,
                height=manifest.height,
                channels=manifest.channels,
                frame_width=settings.frame_width,
                run_id=run.id,
                experiment=run.experiment,
                data_hash=manifest.data_hash,
                git_commit=revision.commit if revision else None,
            ),
            network_sha256=file_sha256(folder / NETWORK_FILE),
            best_step=best.step,
            val_accuracy=best.validation.score.accuracy,
        )
        trained.save(folder)
        run.log_metrics({"best_val_accuracy": trained.val_accuracy, "best_step": best.step})

    if trained.val_accuracy < _POOR_ACCURACY:
        log.warning(
            "The model misreads most validation images. Check the labels, or try more samples, "
            "more train.steps or another train.seed."
        )
    return trained


def choose_device() -> str:
    """The first GPU if TensorFlow sees one, and the CPU if not."""
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return str(devices[0].name)


def _write_history(path: Path, rows: list[dict[str, float]]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, _HISTORY_COLUMNS)
        writer.writeheader()
        writer.writerows(rows)
