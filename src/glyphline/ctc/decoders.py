"""The public decoders, for batches of logits [time, batch, classes]. They need only NumPy."""

import numpy as np
from numpy.typing import ArrayLike

from glyphline.ctc.alphabet import BLANK
from glyphline.ctc.beam import MAX_WIDTH, beam_search
from glyphline.ctc.checks import CtcError, blank_class, check_count, check_logits, check_per_sample
from glyphline.ctc.pattern import pattern_automaton
from glyphline.ctc.topology import CtcTopology, Decoded, Scores


def ctc_greedy_decode(
    logits: ArrayLike,
    lengths: ArrayLike | None = None,
    *,
    blank_index: int = BLANK,
    merge_repeated: bool = True,
) -> list[Decoded]:
    """For each sample, the labels that its likeliest path spells, and that path's probability."""
    samples, class_count = _log_probs(logits, lengths)
    topology = CtcTopology(blank_class(blank_index, class_count), merge_repeated)
    return [Decoded(topology.labels(own.argmax(1)), float(own.max(1).sum())) for own in samples]


def ctc_beam_search(
    logits: ArrayLike,
    lengths: ArrayLike | None = None,
    *,
    beam_width: int = 100,
    top_paths: int = 1,
    blank_index: int = BLANK,
    merge_repeated: bool = True,
    pattern: str | None = None,
    alphabet: str | None = None,
) -> list[list[Decoded]]:
    """For each sample, up to `top_paths` label sequences, likeliest first.

    With a `pattern`, only those that match it whole; `alphabet` then names the classes other than
    the blank, in order. A sample that can spell no match gets an empty list.
    """
    check_count("beam_width", beam_width, MAX_WIDTH)
    check_count("top_paths, which beam_width limits,", top_paths, beam_width)
    samples, class_count = _log_probs(logits, lengths)
    topology, allowed = CtcTopology(blank_class(blank_index, class_count), merge_repeated), None
    if pattern is not None:
        labels = [label for label in range(class_count) if label != topology.blank]
        if alphabet is None or not len(alphabet) == len(set(alphabet)) == len(labels):
            raise CtcError(f"A pattern needs an alphabet of {len(labels)} different symbols.")
        allowed = pattern_automaton(pattern, dict(zip(alphabet, labels, strict=True)))
    return [beam_search(sample, topology, beam_width, allowed)[:top_paths] for sample in samples]


def _log_probs(logits: ArrayLike, lengths: ArrayLike | None) -> tuple[list[Scores], int]:
    """Each sample's own frames after a log-softmax, and the number of classes."""
    try:
        scores = np.asarray(logits, np.float64)
    except (TypeError, ValueError) as error:
        raise CtcError("logits must be an array of numbers, [time, batch, classes].") from error
    check_logits(scores.shape)
    time, batch, class_count = scores.shape
    counts = np.full(batch, time) if lengths is None else np.asarray(lengths)
    check_per_sample("lengths", counts.shape, 1, scores.shape)
    if batch and (counts.dtype.kind not in "iu" or counts.min() < 0 or counts.max() > time):
        raise CtcError(f"lengths must be whole numbers from 0 to the logits' {time} frames.")

    samples = []
    for index, count in enumerate(counts):
        own = scores[:count, index]
        peaks = own.max(1, keepdims=True)
        if not np.isfinite(peaks).all():  # -inf is fine for some classes: it is log(0)
            raise CtcError(f"The logits of sample {index} hold NaN or infinity.")
        samples.append(own - peaks - np.log(np.exp(own - peaks).sum(1, keepdims=True)))
    return samples, class_count
