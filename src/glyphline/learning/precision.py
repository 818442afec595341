"""Training in float16, with float32 weights, logits and loss."""

from dataclasses import dataclass

from glyphline.learning.quiet_keras import keras

_MOST_SCALE = 2.0**15
_STEPS_BEFORE_RISE = 500


def in_mixed_precision(network: keras.Model) -> keras.Model:
    """A copy whose layers compute in float16, up to the one that gives the logits."""
    *_, last = (layer for layer in network.layers if layer.weights)

    def mixed(layer: keras.Layer) -> keras.Layer:
        config = layer.get_config()
        if isinstance(layer, keras.Layer) and layer is not last:  # the squeeze is no layer
            config["dtype"] = "mixed_float16"
        return type(layer).from_config(config)

    copy = keras.models.clone_model(network, clone_function=mixed)
    copy.set_weights(network.get_weights())
    return copy


@dataclass
class LossScale:
    """Small gradients would vanish in float16, so they are scaled up as far as stays finite."""

    factor: float = 2.0**12
    finite_steps: int = 0

    def note(self, finite: bool) -> None:
        self.finite_steps = self.finite_steps + 1 if finite else 0
        if not finite:
            self.factor = max(1.0, self.factor / 2)
        elif self.finite_steps % _STEPS_BEFORE_RISE == 0:
            self.factor = min(_MOST_SCALE, self.factor * 2)
