"""From a records folder to a Keras model, as one MLflow run: load, plan, build, loop, save."""

import logging
from contextlib import ExitStack
from pathlib import Path

from glyphline.core import interrupts
from glyphline.core.model_info import ModelInfo
from glyphline.core.outputs import atomic_directory
from glyphline.core.progress import progress
from glyphline.core.quiet_tensorflow import tf
from glyphline.core.stored import file_sha256
from glyphline.model.quiet_keras import keras
from glyphline.model.trained import HISTORY_FILE, NETWORK_FILE, TrainedModel, own_files
from glyphline.pipeline.train import cluster, input_pipeline, resuming, stall
from glyphline.pipeline.train.checkpoints import Checkpoint, Checkpoints
from glyphline.pipeline.train.diagnostics import NotLearntError, check_finite, check_learnt, fails
from glyphline.pipeline.train.hard_samples import SampleLosses
from glyphline.pipeline.train.resuming import Callback
from glyphline.pipeline.train.run_logger import RunLogger, write_history
from glyphline.pipeline.train.schedule import Schedule
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.pipeline.train.setup import Setup, load_and_plan
from glyphline.pipeline.train.train_state import Attempt, Best, TrainState
from glyphline.pipeline.train.trainer import Trainer
from glyphline.records.summary import SHEET_FILE
from glyphline.tracking.revision import current_revision
from glyphline.tracking.run import Run, now_ms
from glyphline.tracking.runs import start_run

log = logging.getLogger(__name__)

_RESTART_SEEDS = 1_000_003  # apart, so that a restart is not the next seed's run
_STEPS_PER_LOSS = 25  # the loss that is shown and logged is a mean over this many steps


def train(records: Path, out: Path, settings: TrainSettings) -> TrainedModel | None:
    """None on a worker other than the chief, which writes and logs nothing."""
    if cluster.worker_rank().worker:
        setup = load_and_plan(records, settings)
        with setup.hardware.short_errors(), interrupts.immediate():
            loop(setup, *build(setup, resuming.agreed(setup, None)))
        return None

    output = atomic_directory(out, own_files, inputs := [records, settings.start_from])
    setup, revision = load_and_plan(records, settings), current_revision()
    with setup.hardware.short_errors(), ExitStack() as writing:
        folder = writing.enter_context(output)  # first, as its lock also guards the checkpoints
        checkpoints = Checkpoints(out, resuming.origin(setup))
        last = resuming.agreed(setup, checkpoints.newest())
        state, trainer = build(setup, last)

        run_id = last.run_id if last else None
        with start_run(settings.experiment, setup.manifest, revision, run_id) as outbox:
            checkpoints.start(outbox.run.id, last)
            logger = RunLogger(setup, outbox)
            logger.announce(records, trainer.ema_model.count_params())
            try:
                with resuming.saving(checkpoints, settings.checkpoint_seconds) as save_if_due:
                    network = loop(setup, state, trainer, logger.log_news, save_if_due)
            except NotLearntError:
                checkpoints.remove()
                raise
            logger.conclude(state)
            commit = revision.commit if revision else None
            # A model that has learnt nothing is kept, but never in place of another.
            finishing = writing
            if fails(state, setup) and (out / TrainedModel.FILE).exists():
                out, finishing = Path(f"{out}-unlearnt"), ExitStack()
                writing.push(finishing)
                folder = finishing.enter_context(atomic_directory(out, own_files, inputs))
            network.save(folder / NETWORK_FILE)
            trained = _describe(folder, setup, state, outbox.run, commit)
            finishing.close()  # the model is in place before the run counts as finished
            checkpoints.remove()
            check_learnt(state, setup, records / SHEET_FILE, out)
    return trained


def build(setup: Setup, last: Checkpoint | None = None) -> tuple[TrainState, Trainer]:
    """At the first step, or where the checkpoint left off."""
    if restored := resuming.restored(last):
        state, variables = restored
        (trainer := build_trainer(setup, state)).restore(variables)
        return state, trainer
    # The base already knows where characters are.
    flat_start = 0 if setup.plan.base_cell_height else setup.settings.flat_start
    schedule = Schedule.of(setup.plan.steps, setup.plan.learning_rate, flat_start)
    state = TrainState(attempt=_new_attempt(setup, schedule))
    return state, build_trainer(setup, state)


def build_trainer(setup: Setup, state: TrainState) -> Trainer:
    """With a new network, whose random weights follow from the seed and the restarts so far."""
    plan, hardware, alphabet = setup.plan, setup.hardware, setup.alphabet
    keras.utils.set_random_seed((setup.settings.seed + state.restarts * _RESTART_SEEDS) % 2**31)
    with tf.device(hardware.devices[0]):
        network = setup.start.network()
        decay, losses = setup.settings.weight_decay, state.attempt.sample_losses
        return Trainer(network, alphabet, plan, hardware, setup.loss_options, decay, losses)


def build_batches(setup: Setup, steps_done: int = 0, last_fit: bool = False) -> tf.data.Dataset:
    """This worker's, of which each of its devices takes one in a step."""
    plan, hardware, seed = setup.plan, setup.hardware, setup.settings.seed
    tf.random.set_seed(seed)  # tf.data mixes this into its own seeds
    done = steps_done * len(hardware.devices)
    share = input_pipeline.WorkerShare(hardware.rank, hardware.replicas, done)
    records = setup.last_fit if last_fit else setup.training
    data = records.shards, setup.manifest, setup.widths, plan.batch_size
    return input_pipeline.training_batches(
        *data, seed, plan.augment, share, count=records.count, camera=plan.camera
    )


def _new_attempt(setup: Setup, schedule: Schedule) -> Attempt:
    samples = setup.manifest.counts["train"]
    losses = SampleLosses(setup.plan.steps * setup.plan.batch_size / samples, samples)
    detector = stall.StallDetector.of(schedule.flat_start, setup.alphabet.class_count)
    return Attempt(schedule, detector, losses)


def loop(setup: Setup, state: TrainState, trainer: Trainer, *callbacks: Callback) -> keras.Model:
    """Returns the network with the weights that validated best, or with those of a last fit.

    `callbacks` follow each step.
    """
    plan, settings = setup.plan, setup.settings
    batches, in_last_fit = None, False

    with progress("training", state.planned_steps, done_before=state.steps) as update:
        while state.steps < state.planned_steps:
            attempt, schedule = state.attempt, state.attempt.schedule
            state.steps += 1
            step = attempt.step = attempt.step + 1

            # The validation split is held out for most of the steps, if not for all.
            last_held_out = plan.last_held_out(schedule.planned)
            if batches is None or in_last_fit != (step > last_held_out):
                in_last_fit = step > last_held_out
                batches = iter(build_batches(setup, state.steps - 1, in_last_fit))

            # Learn from one batch.
            rates = schedule.at(step)
            loss = trainer.step(batches, rates)
            check_finite("The loss", [loss], state.steps)
            attempt.losses = [*attempt.losses[1 - _STEPS_PER_LOSS :], loss]
            metrics = {"train_loss": attempt.loss, "learning_rate": rates.learning}

            # Steps that the user set are a budget, so a second start needs half of them left.
            early = step <= min(last_held_out, schedule.planned // (2 if settings.steps else 1))
            stalled = attempt.stall.suspects(loss) and early and state.restarts < settings.restarts

            # Validate, keep the best weights, and stop early once they no longer gain.
            due = schedule.validates(step, plan.validations) or step == last_held_out
            if validating := stalled or (due and not in_last_fit):
                result = trainer.validate(setup.validation)
                check_finite("The loss", [result.loss], state.steps)
                metrics |= result.metrics()
                state.validations.append((state.steps, result))
                if plan.last_fit or not state.best or result.beats(state.best.validation):
                    state.best = Best(state.steps, result, state.restarts)
                    state.best_weights = trainer.ema_model.get_weights()
                    check_finite("A weight", state.best_weights, state.steps)
                stalled = attempt.stall.confirms(result) and stalled
                # The wait starts only once the plateau is behind.
                if not attempt.results or not result.reads or result.gains_on(attempt.results):
                    attempt.last_gain = step
                elif not stalled and 0 < plan.patience <= step - attempt.last_gain:
                    schedule.end_early(step)
                attempt.results.append(result)
            if validating or step % _STEPS_PER_LOSS == 0:
                state.metrics.append((metrics, state.steps, now_ms()))

            # Start again, more gently.
            if stalled:
                spent = state.steps if settings.steps else 0
                schedule = stall.gentler(schedule, plan.steps - spent)
                log.warning(
                    "Training has stalled at step %d, with a loss of %.2f. Starting again with a "
                    "learning rate of %g and a flat start of %d steps.",
                    *(state.steps, attempt.loss, schedule.peak_rate, schedule.flat_start),
                )
                state.end_attempt()
                state.attempt, state.restarts = _new_attempt(setup, schedule), state.restarts + 1
                trainer = build_trainer(setup, state)

            accuracy = f"{attempt.results[-1].score.accuracy:.1%}" if attempt.results else "-"
            status = f"loss {attempt.loss:.3f}  val accuracy {accuracy}"
            update(state.steps, status, state.planned_steps)
            for callback in callbacks:
                callback(state, trainer)

    state.end_attempt()
    if not plan.last_fit:
        trainer.ema_model.set_weights(state.best_weights)
    check_finite("A weight", trainer.ema_model.get_weights(), state.steps)
    return trainer.ema_model


def _describe(
    folder: Path, setup: Setup, state: TrainState, run: Run, commit: str | None
) -> TrainedModel:
    write_history(folder / HISTORY_FILE, state)
    trained = TrainedModel(
        info=ModelInfo(
            **setup.manifest.model_dump(include={"alphabet", "height", "channels", "data_hash"}),
            frame_width=setup.plan.frame_width,
            merge_repeated=setup.alphabet.merge_repeated,
            both_ways_up=setup.both_ways_up,
            trims_padding=setup.trims_padding,
            second_look=True,
            last_fit=setup.plan.last_fit,
            run_id=run.id,
            experiment=run.experiment,
            git_commit=commit,
        ),
        network_sha256=file_sha256(folder / NETWORK_FILE),
        best_step=state.kept.step,
        val_accuracy=state.kept.validation.score.accuracy,
        base_cell_height=setup.plan.base_cell_height,
        val_count=state.kept.validation.score.count,
        hard_samples=state.kept.hard_samples,
    )
    trained.save(folder)
    return trained
