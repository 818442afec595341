"""Trains with two logical CPUs in the place of GPUs, and prints what the test asks of it."""

import json
import sys
from pathlib import Path

from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.ctc.loss import LossOptions
from glyphline.pipeline.train.ctc_model import CtcModel
from glyphline.pipeline.train.hardware import Hardware
from glyphline.pipeline.train.input_pipeline import TensorBatch
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.pipeline.train.train import train
from glyphline.pipeline.train.trainer import SampleLosses, Trainer
from glyphline.pipeline.train.training import load_and_plan

cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_visible_devices([], "GPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 3)
cpus = tf.config.list_logical_devices("CPU")
tf.config.list_logical_devices = lambda kind=None: cpus[1:] if kind == "GPU" else cpus

records, shown = Path(sys.argv[1]), {}
training = load_and_plan(records, TrainSettings(device="cpu", start_from="scratch"))
whole = next(iter(training.batches.training(0)))
labels = tf.sparse.split(sp_input=whole.labels, num_split=2, axis=0)
halves = [
    TensorBatch(*fields)
    for fields in zip(
        *(labels if field is whole.labels else tf.split(field, 2) for field in whole), strict=True
    )
]

# Without batch norm, whose statistics are each replica's own.
images = keras.Input((16, None, 1), dtype="uint8")
x = keras.layers.Conv2D(8, (16, 4), (1, 4), "same", activation="relu")(
    keras.layers.Rescaling(1 / 255)(images)
)
network = keras.Model(images, keras.ops.mean(keras.layers.Conv2D(8, 1)(x), axis=1))
model = CtcModel(lambda: network, training.start.manifest.alphabet, 4, LossOptions())
results = []
for device, batches in ("cpu", [whole]), ("gpu", halves):
    trainer = Trainer(model, training.plan, Hardware(device), 0, SampleLosses(0))
    compute = tf.function(trainer.gradients, autograph=False)
    results.append(compute(batches, tf.constant(1.0)))
one, two = (gradients for gradients, *_ in results)
shown["gradient_size"] = float(tf.linalg.global_norm(one))
shown["gradient_gap"] = float(tf.linalg.global_norm(list(map(tf.subtract, one, two))))
shown["losses"] = [float(loss) for _, _, loss, _ in results]

step = Trainer.step


def watched(trainer, *arguments):
    operations = trainer._step.get_concrete_function().graph.get_operations()
    shown["convolutions_on"] = sorted({op.device[-5:] for op in operations if op.type == "Conv2D"})
    shown["weights_on"] = sorted({one.value.device[-5:] for one in trainer.ema_model.weights})
    return step(trainer, *arguments)


Trainer.step = watched
train(records, Path("keras"), TrainSettings(steps=2, validations=1))
print(json.dumps(shown))
