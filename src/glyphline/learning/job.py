"""One training, checked and planned: its records, its hardware, its network and its batches."""

from pathlib import Path

from glyphline.alphabet import Alphabet
from glyphline.data.manifest import Manifest
from glyphline.learning.feed import Share, training_batches, validation_batches
from glyphline.learning.fit import Fitted, Hooks, fit
from glyphline.learning.hard_samples import LossLedger
from glyphline.learning.hardware import Hardware
from glyphline.learning.network import build_network
from glyphline.learning.plan import Power, plan
from glyphline.learning.quiet_keras import keras
from glyphline.learning.settings import TrainSettings
from glyphline.learning.standing import Snapshot
from glyphline.learning.survey import Survey
from glyphline.learning.trainer import Trainer
from glyphline.learning.warm_start import WarmStart
from glyphline.quiet_tensorflow import tf

_RESTART_SEEDS = 1_000_003  # apart, so that a restart is not the next seed's run


class Job:
    def __init__(self, records: Path, settings: TrainSettings) -> None:
        self.manifest = manifest = Manifest.load(records)
        self.start = settings.start_from and WarmStart(settings.start_from, manifest, settings)
        self._shards = manifest.checked_shards(records, "train")
        val_shards = manifest.checked_shards(records, "val")
        self.hardware = hardware = Hardware(settings.device)
        survey = Survey.of(self._shards, val_shards, manifest, settings)
        start_frame_width = self.start.trained.info.frame_width if self.start else None
        power = Power(hardware.replicas, hardware.gpu, hardware.fast_in_half)
        self.plan = plan(settings, manifest, survey, start_frame_width, power)
        self.settings = settings.model_copy(
            update={
                "batch_size": self.plan.batch_size,
                "mixed_precision": self.plan.mixed_precision,
            }
        )
        self._widths = survey.widths
        self.validation = validation_batches(val_shards, manifest, survey.widths)
        self._alphabet = Alphabet(manifest.alphabet, settings.ctc_merge_repeated)

    def training(self, steps_done: int = 0) -> tf.data.Dataset:
        """This worker's batches, of which each of its devices takes one in a step."""
        hardware = self.hardware
        tf.random.set_seed(self.settings.seed)  # tf.data mixes this into its own seeds
        share = Share(hardware.place, hardware.replicas, steps_done * len(hardware.devices))
        return training_batches(
            self._shards, self.manifest, self._widths, self.settings, self.plan.augment, share
        )

    def network(self, restarts: int = 0) -> keras.Model:
        """A new one, whose random weights follow from the seed and `restarts`."""
        keras.utils.set_random_seed((self.settings.seed + restarts * _RESTART_SEEDS) % 2**31)
        if self.start:
            return self.start.network()
        assert self.plan.size, "only a warm start has none"
        shape = self.manifest.height, self.manifest.channels
        return build_network(
            *shape, self._alphabet.class_count, self.plan.frame_width, self.plan.size
        )

    def trainer(self, restarts: int = 0) -> Trainer:
        samples = self.manifest.counts["train"]
        ledger = LossLedger(self.plan.steps * self.plan.batch_size / samples, samples)
        with tf.device(self.hardware.devices[0]):
            network, width = self.network(restarts), self.plan.frame_width
            return Trainer(network, self._alphabet, width, self.settings, self.hardware, ledger)

    def fit(self, hooks: Hooks, resumed: Snapshot | None = None) -> Fitted:
        batches = iter(self.training(resumed.standing.steps if resumed else 0))
        return fit(self.trainer, batches, self.validation, self.plan, self.settings, hooks, resumed)
