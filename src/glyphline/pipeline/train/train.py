"""From a records folder to a Keras model, as one MLflow run: load, plan, build, loop, save.

With unlabelled images, or to distil, that is done twice: for a teacher, and then for its student.
"""

import logging
import math
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from glyphline.core import interrupts
from glyphline.core.progress import progress
from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.core.scores import Candidate
from glyphline.files.outputs import atomic_directory
from glyphline.model.sample_facts import SampleFacts
from glyphline.model.trained import LABELS_FILE, TrainedModel
from glyphline.model_info import ModelInfo
from glyphline.pipeline.train import cluster, input_pipeline, resuming, stall, teaching
from glyphline.pipeline.train.checkpoints import Checkpoint, Checkpoints
from glyphline.pipeline.train.cross_validation import cross_validated
from glyphline.pipeline.train.diagnostics import check_finite, check_learnt, fails
from glyphline.pipeline.train.hard_samples import SampleLosses
from glyphline.pipeline.train.lesson import Lesson
from glyphline.pipeline.train.resuming import Callback
from glyphline.pipeline.train.run_logger import RunLogger, log_comparison
from glyphline.pipeline.train.saving import model_info, save_model
from glyphline.pipeline.train.schedule import Schedule
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.pipeline.train.setup import Setup, load_and_plan, new_trainer
from glyphline.pipeline.train.train_state import Attempt, Best, TrainState
from glyphline.pipeline.train.trainer import Trainer
from glyphline.records.summary import SHEET_FILE
from glyphline.tracking.outbox import Call, Outbox
from glyphline.tracking.run import now_ms
from glyphline.tracking.runs import start_run
from glyphline.versioning.repository import current_revision

log = logging.getLogger(__name__)

_RESTART_SEEDS = 1_000_003  # apart, so that a restart is not the next seed's run
_MAX_SKIPPED = 25  # steps in a row
_STEPS_PER_LOSS = 25  # the loss that is shown and logged is a mean over this many steps


class _Fitted(NamedTuple):
    setup: Setup
    state: TrainState
    network: keras.Model
    compared: list[Candidate]


def train(records: Path, out: Path, settings: TrainSettings) -> TrainedModel | None:
    """None on a worker other than the chief, which writes and logs nothing."""
    if cluster.worker_rank().worker:
        setup = load_and_plan(records, settings)
        with setup.hardware.short_errors(), interrupts.immediate():
            loop(setup, *build(setup, resuming.agreed(setup, None)))
        return None

    output = atomic_directory(out, TrainedModel.own_files, inputs := [records, settings.start_from])
    setup, revision = load_and_plan(records, settings.of_teacher), current_revision()
    with setup.hardware.short_errors(), ExitStack() as writing:
        folder = writing.enter_context(output)  # first, as its lock also guards the checkpoints
        checkpoints = Checkpoints(out, resuming.origin(setup, settings))
        last = resuming.agreed(setup, checkpoints.newest())

        run_id = last.run_id if last else None
        with start_run(settings.experiment, records, setup.manifest, revision, run_id) as outbox:
            checkpoints.start(outbox.run.id, last)
            if lesson := resuming.lesson_in(last):
                outbox.replay(lesson.log)
            else:
                fitted = _fit(records, setup, last, checkpoints, outbox)
                if fitted.setup.teaches:
                    info = model_info(fitted.setup, outbox.run, revision)
                    lesson = _lesson(records, fitted, info, outbox.transcript())
                    resuming.save_lesson(checkpoints, lesson)
                    last = None
            if lesson:
                setup = load_and_plan(records, settings.of_student, lesson)
                fitted = _fit(records, setup, last, checkpoints, outbox)
            setup, state, network, compared = fitted
            info = model_info(setup, outbox.run, revision)
            if lesson:
                with teaching.exported(setup, network, info) as file:
                    student = teaching.measured("Student", file, records, setup.manifest, True)
                compared = lesson.compared + student

            # A model that has learnt nothing is kept, but never in place of another.
            finishing = writing
            if fails(state, setup) and (out / TrainedModel.FILE).exists():
                out, finishing = Path(f"{out}-unlearnt"), ExitStack()
                writing.push(finishing)
                folder = finishing.enter_context(
                    atomic_directory(out, TrainedModel.own_files, inputs)
                )
            trained = save_model(folder, network, info, setup, state, compared)
            outbox.log_file(SampleFacts.FILE, SampleFacts.of(trained).model_dump_json().encode())
            log_comparison(outbox, compared, folder / LABELS_FILE)
            finishing.close()  # the model is in place before the run counts as finished
            checkpoints.remove()
            check_learnt(state, setup, records / SHEET_FILE, out)
    return trained


def _fit(
    records: Path, setup: Setup, last: Checkpoint | None, checkpoints: Checkpoints, outbox: Outbox
) -> _Fitted:
    setup, compared = cross_validated(setup)
    state, trainer = build(setup, last)
    logger = RunLogger(setup, outbox)
    logger.announce(records, trainer.ema_model.count_params())
    with resuming.saving(checkpoints, setup) as save_if_due:
        network = loop(setup, state, trainer, logger.log_news, save_if_due)
    logger.conclude(state)
    return _Fitted(setup, state, network, compared)


def _lesson(records: Path, teacher: _Fitted, info: ModelInfo, calls: list[Call]) -> Lesson:
    setup = teacher.setup
    with teaching.exported(setup, teacher.network, info) as file:
        labels, offered = teaching.sure_labels(file, records, setup)
        measured = teaching.measured("Teacher", file, records, setup.manifest)
    return Lesson(
        labels=labels,
        offered=offered,
        alphabet=info.alphabet,
        both_ways_up=info.both_ways_up,
        upside_down=sorted(setup.look.upside_down),
        steps=teacher.state.steps,
        pretrained=info.pretrained,
        log=calls,
        compared=[each.model_copy(update={"kept": False}) for each in teacher.compared] + measured,
    )


def build(setup: Setup, last: Checkpoint | None = None) -> tuple[TrainState, Trainer]:
    """At the first step, or where the checkpoint left off."""
    if restored := resuming.restored(last):
        state, variables = restored
        (trainer := build_trainer(setup, state)).restore(variables)
        return state, trainer
    # A pretrained model already knows where characters are.
    flat_start = (
        0
        if setup.plan.base_cell_height or setup.tuning
        else (100 if setup.settings.flat_start is None else setup.settings.flat_start)
    )
    schedule = Schedule.of(setup.plan.steps, setup.plan.learning_rate, flat_start)
    state = TrainState(attempt=_new_attempt(setup, schedule))
    return state, build_trainer(setup, state)


def build_trainer(setup: Setup, state: TrainState) -> Trainer:
    seed = setup.settings.seed + state.restarts * _RESTART_SEEDS
    return new_trainer(setup, seed, state.attempt.sample_losses)


def build_batches(setup: Setup, steps_done: int = 0, last_fit: bool = False) -> tf.data.Dataset:
    """This worker's, of which each of its devices takes one in a step."""
    plan, hardware, seed = setup.plan, setup.hardware, setup.settings.seed
    tf.random.set_seed(seed)  # tf.data mixes this into its own seeds
    done = steps_done * len(hardware.devices)
    share = input_pipeline.WorkerShare(hardware.rank, hardware.replicas, done)
    if tuning := setup.tuning:
        cached = tuning.last_fit if last_fit else tuning.training
        return tuning.features.training_batches(cached, plan.batch_size, seed, share)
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


def _counting_skips(state: TrainState, loss: float, skipped: bool) -> float:
    """A loss that has overflowed did no harm, and the one before stands in, unless that goes on."""
    state.skipped += skipped
    state.skipped_in_a_row = (state.skipped_in_a_row + 1) * skipped
    harmless = 0 < state.skipped_in_a_row < _MAX_SKIPPED and state.attempt.losses
    return state.attempt.losses[-1] if harmless and not math.isfinite(loss) else loss


def loop(setup: Setup, state: TrainState, trainer: Trainer, *callbacks: Callback) -> keras.Model:
    """Returns the network with the weights that validated best, or with those of a last fit.

    `callbacks` follow each step.
    """
    plan, settings = setup.plan, setup.settings
    batches, in_last_fit = None, False
    validation = setup.tuning.validation if setup.tuning else setup.validation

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
            if plan.mixed_precision:
                loss = _counting_skips(state, loss, trainer.skipped)
            check_finite("The loss", [loss], state.steps)
            attempt.losses = [*attempt.losses[1 - _STEPS_PER_LOSS :], loss]
            metrics = {"train_loss": attempt.loss, "learning_rate": rates.learning}
            metrics |= {"skipped_steps": state.skipped} if plan.mixed_precision else {}

            # Steps that the user set are a budget, so a second start needs half of them left.
            early = step <= min(last_held_out, schedule.planned // (2 if settings.steps else 1))
            stalled = attempt.stall.suspects(loss) and early and state.restarts < settings.restarts

            # Validate, keep the best weights, and stop early once they no longer gain.
            due = schedule.validates(step, plan.validations) or step == last_held_out
            if validating := stalled or (due and not in_last_fit):
                result = trainer.validate(validation)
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
            status += f"  {state.skipped} skipped" if state.skipped else ""
            update(state.steps, status, state.planned_steps)
            for callback in callbacks:
                callback(state, trainer)

    state.end_attempt()
    if not plan.last_fit:
        trainer.ema_model.set_weights(state.best_weights)
    check_finite("A weight", trainer.ema_model.get_weights(), state.steps)
    return trainer.ema_model
