"""CTC by writing out every path, with none of glyphline's code."""

from collections import defaultdict
from itertools import groupby, product

import numpy as np


def softmax(logits):
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def spelt(path, blank, merge=True):
    return tuple(one for one in ([k for k, _ in groupby(path)] if merge else path) if one != blank)


def paths(logits):
    """Each path through `logits` [time, classes], with its probability."""
    chances, frames = softmax(np.asarray(logits, np.float64)), range(len(logits))
    for path in product(range(logits.shape[1]), repeat=len(logits)):
        yield path, chances[frames, list(path)].prod()


def probabilities(logits, blank, merge=True):
    """Of every label sequence that some path spells."""
    totals = defaultdict(float)
    for path, chance in paths(logits):
        totals[spelt(path, blank, merge)] += chance
    return dict(totals)


def loss_gradient(logits, label, blank, merge=True):
    """The softmax, less each class's share of the label's paths in each frame."""
    shares = np.zeros(logits.shape)
    for path, chance in paths(logits):
        if spelt(path, blank, merge) == label:
            shares[range(len(logits)), path] += chance
    return softmax(logits) - shares / shares[0].sum()


def random_case(seed, batch=3):
    """Logits [time, batch, classes], each sample's length, and a blank."""
    rng = np.random.default_rng(seed)
    time, classes = rng.integers(1, 6), rng.integers(2, 5)
    logits = rng.normal(0, rng.choice([0.5, 2, 4]), (time, batch, classes)).astype(np.float32)
    return (
        logits,
        np.array([time, *rng.integers(1, time + 1, batch - 1)]),
        int(rng.integers(classes)),
    )
