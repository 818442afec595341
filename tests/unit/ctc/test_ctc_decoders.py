import random
import re
import sys
from itertools import product

import numpy as np
import pytest
from brute_force import paths, probabilities, random_case, softmax, spelt
from support import run

from glyphline import GlyphlineError, ctc_beam_search, ctc_greedy_decode
from glyphline.core.quiet_tensorflow import tf
from glyphline.ctc.pattern import pattern_automaton
from glyphline.ctc.topology import CtcTopology

ONE_BLANK_ONE = 20 * np.eye(3, dtype=np.float32)[[1, 0, 1], None]


def random_pattern(rng, depth=3):
    if not depth:
        return rng.choice(["a", "b", "1", ".", "[ab]", "[^a]", r"\d", r"\w", "[a-b1]", "(?:)"])
    left, right = random_pattern(rng, depth - 1), random_pattern(rng, rng.randrange(depth))
    repeat = rng.choice(["*", "+", "?", "{2}", "{1,2}", "{,2}", "{2,}", "{0}", "+?"])
    return rng.choice([left + right, left + right, f"({left}|{right})", f"(?:{left}){repeat}"])


@pytest.mark.parametrize("merge", [True, False])
@pytest.mark.parametrize("seed", range(30))
def test_a_wide_beam_gives_every_text_its_whole_probability(seed, merge):
    logits, lengths, blank = random_case(seed)
    options = {"blank_index": blank, "merge_repeated": merge}
    beams = ctc_beam_search(logits, lengths, beam_width=500, top_paths=500, **options)
    greedy = ctc_greedy_decode(logits, lengths, **options)
    for at, length in enumerate(lengths):
        own = logits[:length, at]
        found = {one.labels: np.exp(one.log_probability) for one in beams[at]}
        assert found == pytest.approx(probabilities(own, blank, merge))
        assert list(found.values()) == sorted(found.values(), reverse=True)
        path, chance = max(paths(own), key=lambda pair: pair[1])
        assert greedy[at] == (spelt(path, blank, merge), pytest.approx(np.log(chance)))


@pytest.mark.parametrize("merge", [True, False])
@pytest.mark.parametrize("seed", range(60))
def test_with_a_pattern_the_beam_gives_exactly_the_matches(seed, merge):
    rng = np.random.default_rng(seed)
    logits, blank = rng.normal(0, 3, (rng.integers(1, 6), 1, 4)), int(rng.integers(4))
    pattern, symbols = "[ab1]" + random_pattern(random.Random(seed)), list("ab1")
    symbols.insert(blank, "")
    expected = {
        labels: chance
        for labels, chance in probabilities(logits[:, 0], blank, merge).items()
        if re.fullmatch(pattern, "".join(symbols[label] for label in labels))
    }
    options = {"blank_index": blank, "merge_repeated": merge, "pattern": pattern, "alphabet": "ab1"}
    (wide,) = ctc_beam_search(logits, beam_width=500, top_paths=500, **options)
    assert {one.labels: np.exp(one.log_probability) for one in wide} == pytest.approx(expected)
    # Filtering a beam of one would mostly find nothing.
    (narrow,) = ctc_beam_search(logits, beam_width=1, **options)
    assert [one.labels in expected for one in narrow] == [True] * bool(expected)


@pytest.mark.parametrize("seed", range(100))
def test_a_pattern_means_what_it_means_to_python(seed):
    pattern = random_pattern(random.Random(seed), depth=4) + "|b1"
    automaton = pattern_automaton(pattern, {"a": 0, "b": 1, "1": 2})
    for labels in (one for length in range(6) for one in product(range(3), repeat=length)):
        text = "".join("ab1"[label] for label in labels)
        assert (labels in automaton) == bool(re.fullmatch(pattern, text)), text


@pytest.mark.parametrize(
    "pattern",
    [
        r"^\d+$",
        "1|12",
        "(?i)A+",
        r"\d\+\d=",
        r"[+\-]?\d",
        "[]a]",
        "汉{1,2}",
        "a{",
        r"\(a\)|",
        "a 1",
    ],
)
def test_patterns_as_people_write_them(pattern):
    symbols = "a12+-=]汉{() "
    automaton = pattern_automaton(pattern, {symbol: at for at, symbol in enumerate(symbols)})
    for labels in (one for n in range(5) for one in product(range(len(symbols)), repeat=n)):
        text = "".join(symbols[label] for label in labels)
        assert (labels in automaton) == bool(re.fullmatch(pattern, text)), text


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("[A-Z]{2}", "can never match: the alphabet is 'ab'"),
        ("a{0}", "can never match"),
        ("[ab", "not a regular expression"),
        (r"(a)\1", "cannot be used for decoding"),
        ("(?=a)a", "cannot be used for decoding"),
        ("a^b", "cannot be used for decoding"),
        ("((a{99}){99}){99}", "too large"),
        ("[ab]*a[ab]{40}", "too large"),
    ],
)
def test_a_pattern_that_cannot_serve_is_refused(pattern, message):
    with pytest.raises(GlyphlineError, match=message):
        ctc_beam_search(ONE_BLANK_ONE, pattern=pattern, alphabet="ab")


@pytest.mark.parametrize("merge", [True, False])
@pytest.mark.parametrize("seed", range(20))
def test_a_texts_own_probability_and_best_path_equal_enumeration(seed, merge):
    logits, _, blank = random_case(seed)
    own, topology = logits[:, 0].astype(np.float64), CtcTopology(blank, merge)
    log_probs, best = np.log(softmax(own)), {}
    for path, _ in sorted(paths(own), key=lambda pair: pair[1]):
        best[spelt(path, blank, merge)] = path
    for labels, chance in probabilities(own, blank, merge).items():
        assert topology.log_probability(labels, log_probs) == pytest.approx(np.log(chance))
        assert tuple(topology.best_path(labels, log_probs)) == best[labels]


def rows_of(sparse):
    return [tuple(row) for row in tf.RaggedTensor.from_sparse(sparse).to_list()]


@pytest.mark.parametrize("merge", [True, False])
@pytest.mark.parametrize("seed", range(10))
def test_greedy_decoding_equals_tensorflows(seed, merge):
    rng = np.random.default_rng(seed)
    log_probs = np.log(softmax(rng.normal(0, 2, (30, 8, 5)))).astype(np.float32)
    lengths, blank = rng.integers(0, 31, 8), seed % 5
    (theirs,), costs = tf.nn.ctc_greedy_decoder(log_probs, lengths, merge, blank)
    ours = ctc_greedy_decode(log_probs, lengths, blank_index=blank, merge_repeated=merge)
    assert [one.labels for one in ours] == rows_of(theirs)
    assert [one.log_probability for one in ours] == pytest.approx(-costs.numpy()[:, 0], abs=1e-4)


@pytest.mark.parametrize("seed", range(10))
def test_beam_search_equals_tensorflows(seed):
    rng = np.random.default_rng(seed)
    logits, lengths = rng.normal(0, 4, (12, 4, 6)).astype(np.float32), rng.integers(3, 13, 4)
    theirs, log_probs = tf.nn.ctc_beam_search_decoder(logits, lengths, 1000, 3)
    ours = ctc_beam_search(logits, lengths, beam_width=1000, top_paths=3, blank_index=-1)
    for rank in range(3):
        assert [beam[rank].labels for beam in ours] == rows_of(theirs[rank])
        found = [beam[rank].log_probability for beam in ours]
        assert found == pytest.approx(log_probs.numpy()[:, rank], abs=1e-3)


@pytest.mark.parametrize("merge", [True, False])
def test_one_blank_one_reads_as_two_ones(merge):
    assert ctc_greedy_decode(ONE_BLANK_ONE, merge_repeated=merge)[0].labels == (1, 1)
    for format in {}, {"pattern": "1+", "alphabet": "12"}:
        assert ctc_beam_search(ONE_BLANK_ONE, merge_repeated=merge, **format)[0][0].labels == (1, 1)


@pytest.mark.parametrize("decode", [ctc_greedy_decode, ctc_beam_search])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"logits": np.zeros((3, 4))}, "rank 3"),
        ({"logits": np.zeros((3, 1, 1))}, "2 or more classes"),
        ({"logits": np.full((3, 1, 2), np.nan)}, "NaN"),
        ({"lengths": [3, 3]}, "batch of 2, and logits one of 1"),
        ({"lengths": 3}, "rank 1"),
        ({"lengths": [4]}, "from 0 to the logits' 3 frames"),
        ({"blank_index": 3}, "not one of the 3 classes"),
    ],
)
def test_a_wrong_argument_is_named(decode, arguments, message):
    with pytest.raises(GlyphlineError, match=message):
        decode(**{"logits": ONE_BLANK_ONE} | arguments)


def test_more_paths_than_the_beam_holds_are_refused():
    with pytest.raises(GlyphlineError, match="top_paths"):
        ctc_beam_search(ONE_BLANK_ONE, beam_width=2, top_paths=3)


def test_the_decoders_need_no_tensorflow():
    script = """
import sys
sys.modules["tensorflow"] = None
import glyphline
logits = [[[0, 9]], [[9, 0]], [[0, 9]]]
print(glyphline.ctc_greedy_decode(logits)[0].labels, glyphline.ctc_beam_search(logits)[0][0].labels)
"""
    assert run(sys.executable, "-c", script).stdout == "(1, 1) (1, 1)\n"
