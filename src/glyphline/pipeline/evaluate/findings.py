"""Error analysis: where the readings go wrong, and what that suggests doing next."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from glyphline.core.scores import Pair, Score, score
from glyphline.core.starts import SUGGESTED_RECOGNISER
from glyphline.images.samples import glyphs_of
from glyphline.model_info import ModelInfo
from glyphline.pipeline.evaluate.suspects import Suspect, by_glyph
from glyphline.report import MIN_SUSPECT_SCORE
from glyphline.report.evaluation import Evaluation
from glyphline.report.readings import Finding

OTHER_RECORDS_WARNING = (
    "was trained on other records. Its scores are only fair if those did not include these images."
)

_MAX_LENGTH_ROWS = 12
_HIGH_LOSS = 4.6  # the model gave the label less than one chance in a hundred
_HIGH_CONFIDENCE = 0.95
_MIN_ERRORS, _MIN_EDITS = 5, 10  # to see a pattern in

# Accuracies.
_MIN_ACCURACY_TO_FLAG = 0.7  # that a model must be known to have, to be believed about labels
GOOD_ACCURACY = 0.9  # below it, another way to train is worth trying
_GOOD_TRAINING_ACCURACY = 0.97
_MAX_GENERALISATION_GAP = 0.03
_MAX_LOST_SHARE = 0.03  # of the texts, that a locator may miss
_MAX_INTERVAL_WIDTH = 0.05
_MAX_CALIBRATION_ERROR = 0.05

# The share of the errors from which one cause is worth naming.
_ONE_GLYPH_SHARE, _ONE_PAIR_SHARE, _CASE_SHARE, _LENGTH_SHARE = 0.1, 0.25, 0.2, 0.3


class Piece(NamedTuple):
    """A stretch of a label with what was read there. One of the two may be empty."""

    label: str
    reading: str


class Confusion(NamedTuple):
    label: str  # empty for a character that was added
    reading: str  # empty for one that was missed
    times: int
    share: float | None  # of that character's appearances in labels


def findings(
    evaluation: Evaluation,
    pairs: Sequence[Pair],
    confused: Sequence[Confusion],
    suspects: Sequence[Suspect],
    own_records: bool,
    info: ModelInfo,
) -> Iterator[tuple[str, str]]:
    """Advice under headings. `own_records` says that the model was trained on these records."""
    score, best_known = evaluation.score, evaluation.best_known
    if not own_records:
        yield "Other records", f"The model {OTHER_RECORDS_WARNING}"
    if evaluation.against:
        other = f"The other model has an accuracy of {evaluation.against.other.accuracy:.1%}."
        yield "Comparison", f"{other} {evaluation.against.verdict()}"
    if finding := evaluation.finding:
        yield from _about_the_finding(finding)
        # The rest is about the reader alone.
        evaluation = evaluation.model_copy(update={"score": finding.true_boxes or score})
    if best_known.accuracy < GOOD_ACCURACY and SUGGESTED_RECOGNISER not in (
        evaluation.next_step or ""
    ):
        yield from _about_the_start(info)
    if evaluation.tenfold:
        yield "Tenfold errors", str(evaluation.tenfold)
    if advice := confident_errors(suspects):
        yield "Check labels first", advice
    if cross_validated := any(sample.held_out for sample in suspects):
        if flagged := worth_reviewing(suspects, evaluation):
            yield (
                "Check labels",
                f"{flagged:,} of {len(suspects):,} labels were confidently read as something else "
                "by a model that had not seen them, or were not found. See Suspect labels.",
            )
    elif flagged := sum(sample.score >= _HIGH_LOSS for sample in suspects):
        yield _about_flagged_labels(flagged, len(suspects), evaluation, confident=bool(advice))
    yield from _about_one_glyph(suspects)
    training = [sample.reading == sample.text for sample in suspects if sample.split == "train"]
    if own_records and training and not cross_validated:
        yield from _about_the_fit(sum(training) / len(training), evaluation)
    if sum(edit.times for edit in confused) >= _MIN_EDITS:
        yield from _about_the_edits(confused, {len(label) for label, _ in pairs}, evaluation)
    calibration = evaluation.calibration
    if calibration and calibration.can_be_judged and calibration.ece > _MAX_CALIBRATION_ERROR:
        yield (
            "Calibration",
            f"The confidence differs from the accuracy by {calibration.ece:.0%} on average. The "
            "held-out labels, on which it is calibrated, may be too few or unlike the test split.",
        )
    if best_known is score and score.accuracy_high - score.accuracy_low > _MAX_INTERVAL_WIDTH:
        yield (
            "Few test images",
            f"With {score.count:,} test images, the true accuracy may lie anywhere from "
            f"{score.accuracy_low:.0%} to {score.accuracy_high:.0%}.",
        )


def worth_reviewing(suspects: Sequence[Suspect], evaluation: Evaluation) -> int:
    """The number of flagged labels, or 0 if the model is too weak to tell which are wrong."""
    if any(row.held_out for row in suspects):
        return sum(row.score >= MIN_SUSPECT_SCORE for row in suspects)
    if evaluation.score.accuracy_low < _MIN_ACCURACY_TO_FLAG and not confident_errors(suspects):
        return 0
    return len(by_glyph(row for row in suspects if row.score >= _HIGH_LOSS))


def confident_errors(suspects: Sequence[Suspect]) -> str | None:
    """Where a model confidently disagrees with a label, the label is more often what is wrong."""
    errors = [row for row in suspects if row.split == "test" and row.reading != row.text]
    sure = sum(row.probability >= _HIGH_CONFIDENCE for row in errors)
    if sure < _MIN_ERRORS or sure <= len(errors) / 2:
        return None
    return (
        f"The model has a high confidence in {sure:,} of its {len(errors):,} test errors. Check "
        "those labels first: wrong ones lower the score, and raise the confidence threshold."
    )


def confusions(pairs: Iterable[Pair], appearances: Counter[str]) -> list[Confusion]:
    """The fewest edits that turn each label into its reading, the commonest first.

    `appearances` counts the characters of all labels.
    """
    edits: Counter[Piece] = Counter()
    for label, reading in pairs:
        for op in Levenshtein.editops(label, reading):
            before = "" if op.tag == "insert" else label[op.src_pos]
            edits[Piece(before, "" if op.tag == "delete" else reading[op.dest_pos])] += 1
    found = (
        Confusion(*edit, times, times / appearances[edit.label] if edit.label else None)
        for edit, times in edits.items()
    )
    return sorted(found, key=lambda row: (-row.times, -(row.share or 0), row.label, row.reading))


def confusions_among(tests: Sequence[Suspect]) -> list[Confusion]:
    """A source glyph is in many captchas. It counts once, both as misread and among all."""
    symbols: dict[object, str] = {}
    misread: dict[object, Pair] = {}
    for row in tests:
        if len(glyphs := glyphs_of(row.key)) != len(row.text):
            symbols[row.key], misread[row.key] = row.text, (row.text, row.reading)
            continue
        symbols |= dict(zip(glyphs, row.text, strict=True))
        for op in Levenshtein.editops(row.text, row.reading):
            read = "" if op.tag == "delete" else row.reading[op.dest_pos]
            if op.tag == "insert":
                misread[row.key, op.dest_pos] = "", read
            else:
                misread[glyphs[op.src_pos], read] = row.text[op.src_pos], read
    return confusions(misread.values(), Counter("".join(symbols.values())))


def by_length(pairs: Sequence[Pair]) -> dict[str, Score]:
    """Neighbouring lengths share a row where there are too many."""
    lengths = sorted({len(label) for label, _ in pairs})
    span = 1
    if len(lengths) > _MAX_LENGTH_ROWS:
        span = -(-(lengths[-1] - lengths[0] + 1) // _MAX_LENGTH_ROWS)
    groups: defaultdict[int, list[Pair]] = defaultdict(list)
    for pair in pairs:
        groups[(len(pair[0]) - lengths[0]) // span].append(pair)
    rows = {}
    for _, group in sorted(groups.items()):
        own = sorted({len(label) for label, _ in group})
        rows[f"{own[0]} to {own[-1]}" if own[1:] else str(own[0])] = score(group)
    return rows


def aligned(label: str, reading: str) -> Iterator[Piece]:
    for op in Levenshtein.opcodes(label, reading):
        yield Piece(label[op.src_start : op.src_end], reading[op.dest_start : op.dest_end])


def _about_the_finding(finding: Finding) -> Iterator[tuple[str, str]]:
    lost, count = finding.not_found + finding.wrong_place, finding.count
    if lost >= max(2, _MAX_LOST_SHARE * count):
        yield (
            "Finding",
            f"The locator misses {lost:,} of {count:,} texts. Add photographs like those under "
            "Finding the text, and check that all boxes are drawn in the same way.",
        )


def _about_one_glyph(suspects: Sequence[Suspect]) -> Iterator[tuple[str, str]]:
    errors = by_glyph(row for row in suspects if row.split == "test" and row.reading != row.text)
    worst, total = max(errors, key=errors.__getitem__, default=None), sum(errors.values())
    if worst and errors[worst] >= max(_MIN_ERRORS, _ONE_GLYPH_SHARE * total):
        yield (
            "One glyph",
            f"The source's {worst.glyph} is misread in {errors[worst]:,} of the {total:,} test "
            "errors. In corrections.csv, give that key its right text, or an empty one to "
            "leave it out.",
        )


def _about_the_start(info: ModelInfo) -> Iterator[tuple[str, str]]:
    if info.start == "builtin" and not info.pretrained:
        yield (
            "Start",
            f"A large pretrained recogniser often reads photographs better. Set train.start_from="
            f"{SUGGESTED_RECOGNISER}, and for a small model, train.distill=true with more images "
            "in convert.unlabelled.",
        )
    elif info.start == "builtin" and not info.model_labelled:
        yield (
            "Start",
            "Distillation had no images to pseudo-label. Name some in convert.unlabelled.",
        )


def _about_flagged_labels(
    flagged: int, labels: int, evaluation: Evaluation, confident: bool
) -> tuple[str, str]:
    score = evaluation.score
    if confident or score.accuracy_low >= _MIN_ACCURACY_TO_FLAG:
        return (
            "Check labels",
            f"The model gives {flagged:,} of {labels:,} labels a probability below 1%. The worst "
            "are under Suspect labels.",
        )
    return (
        "Suspect labels",
        f"The model's accuracy may be as low as {score.accuracy_low:.0%}, so it cannot tell which "
        "labels are wrong. Most of the images that it flags may only be hard to read.",
    )


def _about_the_fit(in_training: float, evaluation: Evaluation) -> Iterator[tuple[str, str]]:
    score = evaluation.score
    if in_training - score.accuracy > _MAX_GENERALISATION_GAP and in_training > score.accuracy_high:
        yield (
            "Overfitting",
            f"The accuracy is {in_training:.1%} on training images and {score.accuracy:.1%} on "
            "test images. More varied images should help more than longer training.",
        )
    elif in_training < _GOOD_TRAINING_ACCURACY:
        yield (
            "Underfitting",
            f"The accuracy is only {in_training:.1%} on training images. If you can read them "
            "yourself, raise train.steps or train.size.",
        )


def _about_the_edits(
    confused: Sequence[Confusion], lengths: set[int], evaluation: Evaluation
) -> Iterator[tuple[str, str]]:
    total = sum(edit.times for edit in confused)
    swaps = [edit for edit in confused if edit.label and edit.reading]
    cased = sum(edit.times for edit in swaps if edit.label.lower() == edit.reading.lower()) / total
    if cased >= _CASE_SHARE:
        yield (
            "Case",
            f"{cased:.0%} of the wrong characters differ only in case. If case does not matter, "
            "set convert.label_case=lower.",
        )
    elif swaps:
        pair = {swaps[0].label, swaps[0].reading}
        share = sum(edit.times for edit in swaps if {edit.label, edit.reading} == pair) / total
        if share >= _ONE_PAIR_SHARE:
            yield (
                "Look-alikes",
                f"{share:.0%} of the wrong characters mix up “{swaps[0].label}” and "
                f"“{swaps[0].reading}”. Check those labels, or rule one out with export.pattern.",
            )
    miscounted = 1 - sum(edit.times for edit in swaps) / total
    if miscounted >= _LENGTH_SHARE and len(lengths) == 1 and not evaluation.pattern:
        yield (
            "Known length",
            f"{miscounted:.0%} of the wrong characters were missed or added, yet every test label "
            f"has {min(lengths)} characters. If that always holds, set "
            f"export.pattern='.{{{min(lengths)}}}'.",
        )
