"""All that a training is given: its records, its start, and the choices made from the data."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from glyphline.core.quiet_tensorflow import tf
from glyphline.core.starts import StartKind
from glyphline.ctc.alphabet import Alphabet
from glyphline.ctc.loss import LossOptions
from glyphline.model.builtin import Base
from glyphline.model.network import build_network
from glyphline.model.quiet_keras import keras
from glyphline.pipeline.train import input_pipeline
from glyphline.pipeline.train.base_start import base_network
from glyphline.pipeline.train.completion import missing_symbols
from glyphline.pipeline.train.dataset_stats import DatasetStats
from glyphline.pipeline.train.hardware import Hardware
from glyphline.pipeline.train.look import Look, look_at
from glyphline.pipeline.train.plan import Network, Plan, make_plan
from glyphline.pipeline.train.record_set import RecordSet
from glyphline.pipeline.train.rehearsal import rendered_like, upside_down_nonsense
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.pipeline.train.start import base_cell_height, choose_start, lacks_padding
from glyphline.pipeline.train.warm_start import WarmStart
from glyphline.records.manifest import Manifest

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    kind: StartKind
    network: Callable[[], keras.Model]  # a new one each time
    sha256: str | None = None  # of its weights
    symbols: str = ""  # that it knows
    run_id: str | None = None  # that trained it


@dataclass(frozen=True)
class Setup:
    settings: TrainSettings
    plan: Plan
    hardware: Hardware
    manifest: Manifest  # with the model's alphabet, which may hold more than the labels do
    alphabet: Alphabet
    loss_options: LossOptions
    start: Start
    training: RecordSet
    last_fit: RecordSet  # with the validation records, if the plan has a last fit
    widths: Collection[int]  # of the images in those two
    validation: tf.data.Dataset
    validation_records: RecordSet  # which those batches read
    both_ways_up: bool
    trims_padding: bool


def load_and_plan(records: Path, settings: TrainSettings) -> Setup:
    manifest, base = Manifest.load(records), Base.load()
    train, val = (
        RecordSet(manifest.checked_shards(records, split), manifest.counts[split])
        for split in ("train", "val")
    )
    hardware = Hardware(settings.device)
    collapse, merge = settings.preprocess_collapse_repeated, settings.ctc_merge_repeated
    options = LossOptions(collapse, merge, settings.ignore_longer_outputs_than_inputs)
    stats = DatasetStats.of((train + val).shards, manifest, options)

    kind, reason = choose_start(settings, manifest, stats, base)
    reasons = {"start_from": reason} if reason else {}
    network, earlier = Network(), None
    if kind == "builtin":
        network = Network(base_cell_height(train, manifest.height))
    elif kind == "earlier":
        assert settings.start_from
        earlier = WarmStart(settings.start_from, manifest, settings.frame_width)
        network = Network(earlier.trained.base_cell_height, earlier.trained.info.frame_width)

    look, both_ways = Look(), settings.both_ways_up
    if both_ways is None and earlier and earlier.trained.info.both_ways_up:
        both_ways = True
    if network.base_cell_height or both_ways:
        look = look_at(train + val, base, both_ways)
    if look.both_ways_up and both_ways is None:
        reasons["both_ways_up"] = f"{len(look.upside_down):,} images are upside down"
    network = network._replace(base_loss=look.loss)
    plan = make_plan(settings, manifest, stats, network, hardware.info, reasons)
    if plan.base_cell_height:
        manifest = _completed(manifest, stats)

    alphabet = Alphabet(manifest.alphabet, merge)
    widths = {*stats.widths, *(stats.val_widths if plan.last_fit else ())}
    rendered = []
    if plan.rendered:
        like = list(train), manifest.alphabet, look.other_case, sorted(widths), plan.frame_width
        rendered = list(rendered_like(*like, plan.rendered, settings.seed))
    if look.both_ways_up and plan.base_cell_height:
        rendered += upside_down_nonsense(train.prepared(look.upside_down), rendered, settings.seed)
    mixed = look.upside_down, rendered, settings.seed
    training, upright_val = train.prepared(*mixed), val.prepared(look.upside_down)
    validation = input_pipeline.validation_batches(upright_val.shards, manifest, widths)
    return Setup(
        settings=settings,
        plan=plan,
        hardware=hardware,
        manifest=manifest,
        alphabet=alphabet,
        loss_options=options,
        start=_start(plan, manifest, alphabet, earlier or base, look),
        training=training,
        last_fit=(train + val).prepared(*mixed) if plan.last_fit else training,
        widths=widths,
        validation=validation,
        validation_records=upright_val,
        both_ways_up=look.both_ways_up,
        trims_padding=lacks_padding(train),
    )


def _start(
    plan: Plan, manifest: Manifest, alphabet: Alphabet, origin: WarmStart | Base, look: Look
) -> Start:
    if isinstance(origin, WarmStart):
        info, sha256 = origin.trained.info, origin.trained.network_sha256
        return Start(
            "earlier", partial(origin.network, alphabet), sha256, info.alphabet, info.run_id
        )
    if plan.base_cell_height:
        cell, folds_case = (plan.base_cell_height, plan.frame_width), bool(look.other_case)
        build = partial(base_network, origin, manifest, cell, folds_case, plan.freezes)
        return Start("builtin", build, origin.sha256, origin.alphabet)
    assert plan.size
    shape = manifest.height, manifest.channels, alphabet.class_count, plan.frame_width, plan.size
    return Start("scratch", partial(build_network, *shape))


def _completed(manifest: Manifest, stats: DatasetStats) -> Manifest:
    """An alphabet that the user gave is whole."""
    if manifest.params.get("convert", {}).get("alphabet"):
        return manifest
    missing = missing_symbols(stats.symbols, manifest.counts["train"])
    if added := "".join(symbol for symbol in missing if symbol not in manifest.alphabet):
        log.info(
            "Adding %s to the alphabet: no label has them, but new images may. To rule them out, "
            "set convert.alphabet.",
            added,
        )
    return manifest.model_copy(update={"alphabet": manifest.alphabet + added})
