"""One training, checked and planned: its records, its network and its batches."""

from pathlib import Path

from glyphline.alphabet import Alphabet
from glyphline.data.manifest import Manifest
from glyphline.learning.feed import training_batches, validation_batches
from glyphline.learning.fit import Fitted, OnValidation, Report, fit
from glyphline.learning.network import build_network
from glyphline.learning.plan import plan
from glyphline.learning.quiet_keras import keras
from glyphline.learning.settings import TrainSettings
from glyphline.learning.survey import Survey
from glyphline.learning.trainer import Trainer
from glyphline.learning.warm_start import WarmStart


class Job:
    def __init__(self, records: Path, settings: TrainSettings) -> None:
        self.settings = settings
        self.manifest = manifest = Manifest.load(records)
        self.start = settings.start_from and WarmStart(settings.start_from, manifest, settings)
        train_shards = manifest.checked_shards(records, "train")
        val_shards = manifest.checked_shards(records, "val")
        survey = Survey.of(train_shards, val_shards, manifest, settings)
        start_frame_width = self.start.trained.info.frame_width if self.start else None
        self.plan = plan(settings, manifest, survey, start_frame_width)

        keras.utils.set_random_seed(settings.seed)  # tf.data mixes this into its own seeds
        self.training = training_batches(
            train_shards, manifest, survey.widths, settings, self.plan.augment
        )
        self.validation = validation_batches(val_shards, manifest, survey.widths)
        self._alphabet = Alphabet(manifest.alphabet, settings.ctc_merge_repeated)

    def network(self) -> keras.Model:
        """A new one each time, with other random weights."""
        if self.start:
            return self.start.network()
        assert self.plan.size, "only a warm start has none"
        shape = self.manifest.height, self.manifest.channels
        return build_network(
            *shape, self._alphabet.class_count, self.plan.frame_width, self.plan.size
        )

    def trainer(self) -> Trainer:
        passes = self.plan.steps * self.settings.batch_size / self.manifest.counts["train"]
        return Trainer(self.network(), self._alphabet, self.plan.frame_width, self.settings, passes)

    def fit(self, report: Report, on_validation: OnValidation | None = None) -> Fitted:
        keras.utils.set_random_seed(self.settings.seed)
        return fit(
            self.trainer,
            self.training,
            self.validation,
            self.plan,
            self.settings,
            report,
            on_validation,
        )
