"""Taking single steps of a training, outside `fit`."""

from glyphline.pipeline.train.trainer import SampleLosses, Trainer


def new_trainer(training):
    plan = training.plan
    return Trainer(training.model, plan, training.hardware, plan.seed, SampleLosses(0))
