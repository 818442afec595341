import itertools
import random
import tracemalloc

import numpy as np
import pytest

from glyphline.ctc.alphabet import Alphabet
from glyphline.ctc.automaton import Trie
from glyphline.ctc.prefix_search import prefix_search
from glyphline.ctc.topology import CtcTopology
from glyphline.reading.constraints import allowed_texts


def frames(rng, count, classes, scale):
    logits = rng.normal(0, scale, (count, classes))
    return logits - np.logaddexp.reduce(logits, 1, keepdims=True)


def by_enumeration(topology, log_probs):
    totals = {}
    for path in itertools.product(range(log_probs.shape[1]), repeat=len(log_probs)):
        labels, score = topology.labels(np.array(path)), log_probs[range(len(path)), path].sum()
        totals[labels] = np.logaddexp(totals.get(labels, -np.inf), score)
    return totals


@pytest.mark.parametrize("merge", [True, False])
@pytest.mark.parametrize("seed", range(12))
def test_the_narrowest_search_finds_the_likeliest_words(seed, merge):
    rng, topology = np.random.default_rng(seed), CtcTopology(0, merge)
    log_probs = frames(rng, 1 + seed % 6, 4, [1, 4, 30][seed % 3])
    words = {tuple(rng.integers(1, 4, rng.integers(1, 8)).tolist()) for _ in range(60)}
    totals = by_enumeration(topology, log_probs)
    for word in words:
        assert topology.log_probability(word, log_probs) == pytest.approx(
            totals.get(word, -np.inf), abs=1e-9
        )
    expected = sorted(words & totals.keys(), key=totals.get, reverse=True)[:3]
    found = prefix_search(log_probs, topology, Trie("".join(map(chr, w)) for w in words), 1, 3)
    assert [each.labels for each in found] == expected
    assert [each.log_probability for each in found] == pytest.approx(
        [totals[word] for word in expected], abs=1e-9
    )


def test_a_trie_holds_its_words_and_no_others():
    words = ["\1", "\1\2", "\1\2", "\2\2\1", "\ud800\1"]
    trie = Trie(words)
    for length in range(4):
        for labels in itertools.product([1, 2, 0xD800], repeat=length):
            assert (labels in trie) == ("".join(map(chr, labels)) in words)
    assert not Trie([]).allows_text


def test_a_long_list_of_lettered_serials_is_small_and_searchable():
    alphabet, rng = Alphabet("0123456789ABCDEFGHJKLMNPRSTUVWXYZ"), random.Random(0)
    serials = ["".join(rng.choices(alphabet.symbols, k=17)) for _ in range(100_000)]
    tracemalloc.start()
    allowed = allowed_texts(alphabet, words=serials)
    assert tracemalloc.get_traced_memory()[1] < 80e6
    tracemalloc.stop()
    misread = alphabet.encode("00" + serials[7][2:])
    log_probs = np.full((34, 34), np.log(0.001))
    log_probs[range(34), [label for each in misread for label in (each, 0)]] = np.log(0.967)
    (best,) = prefix_search(log_probs, alphabet.topology, allowed, 16, 1)
    assert alphabet.text(best.labels) == serials[7]


def test_an_image_unlike_any_word_costs_little():
    alphabet, rng = Alphabet("0123456789ABCDEFGHJKLMNPRSTUVWXYZ"), random.Random(0)
    serials = ["".join(rng.choices(alphabet.symbols, k=12)) for _ in range(100_000)]
    allowed = allowed_texts(alphabet, words=serials)
    log_probs = frames(np.random.default_rng(0), 30, 34, 12)
    tracemalloc.start()
    (best,) = prefix_search(log_probs, alphabet.topology, allowed, 16, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert alphabet.text(best.labels) in serials
    assert peak < 20e6
