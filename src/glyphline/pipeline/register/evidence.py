"""The images on which a champion and a challenger can be fairly compared, with their readings."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from glyphline.core.labels import clean_text
from glyphline.core.progress import tracked
from glyphline.core.scores import Pair
from glyphline.images.samples import SPLITS, TRAINED_ON
from glyphline.model.sample_facts import SampleFacts
from glyphline.model_info import key_mark
from glyphline.reading.onnx_model import OnnxModel
from glyphline.reading.reader import Reader
from glyphline.records.manifest import Manifest
from glyphline.records.provenance import is_among, read_provenance, seen_keys
from glyphline.report.readings import Scored, in_true_boxes, read_split, read_whole

_MIN_SHARED = 0.25  # of the samples of some records, for them to be a model's own kind of data


class Contender(NamedTuple):
    model: OnnxModel
    facts: SampleFacts


class Duel(NamedTuple):
    label: str
    theirs: str  # the champion's reading
    ours: str
    picked: bool = False


def read_test_split(
    model: OnnxModel, records: Path, manifest: Manifest, whole: bool
) -> dict[str, Pair]:
    """By key, each test label with the model's reading, of the `whole` photograph or of the crop.

    The model uses its own pattern, as when it is served.
    """
    test = Reader(model), records, manifest
    rows = read_whole(*test, "test") if whole else in_true_boxes(*test)
    return _pairs(tracked(rows, "comparing", manifest.counts["test"]), manifest)


def was_trained_on_many(contender: Contender, records: Path, manifest: Manifest) -> bool:
    rows = list(read_provenance(records, manifest, *SPLITS))
    return len(seen_keys(rows, contender.facts.trained_on)) > _MIN_SHARED * len(rows)


def unseen_tests(
    champion: Contender,
    challenger: Contender,
    theirs: Mapping[str, Pair],
    ours: Mapping[str, Pair],
    records: Path,
    manifest: Manifest,
) -> list[Duel]:
    """Without the images that either is known to have been trained on."""
    trained_on = " ".join(each.facts.trained_on or "" for each in (champion, challenger))
    seen = seen_keys(read_provenance(records, manifest, "test"), trained_on)
    return [Duel(*theirs[key], ours[key][1]) for key in ours if not is_among(key, seen)]


def held_out_duels(
    champion: Contender, challenger: Contender, records: Path, manifest: Manifest
) -> list[Duel]:
    """The challenger's held-out readings, each beside one that the champion made without training.

    That is its own held-out reading of an image that it was trained on, and else a new one.
    """
    (model, facts), info = champion, challenger.model.info
    same_task = not manifest.photographs or bool(model.locator) == bool(info.locator)
    if facts.trained_on is None or info.data_hash != manifest.data_hash or not same_task:
        return []
    rows = list(read_provenance(records, manifest, *TRAINED_ON))
    stored = ((row.key, challenger.facts.held_out.get(key_mark(row.key))) for row in rows)
    ours = {key: each for key, each in stored if each and each.origin != "model"}
    seen, before = (
        seen_keys(rows, facts.trained_on),
        {each.mark: each for each in facts.held_out.values()},
    )
    theirs = {
        key: _folded(before[each.mark].read_with(model.info).text, manifest)
        for key, each in ours.items()
        if key in seen and each.mark in before
    }
    new, reader = ours.keys() - seen, Reader(model)
    for split in TRAINED_ON if new else ():
        found = tracked(
            read_split(reader, records, manifest, split, new.__contains__), "comparing", None
        )
        theirs |= {key: reading for key, (_, reading) in _pairs(found, manifest).items()}
    return [
        Duel(each.label, theirs[key], each.read_with(info).text, each.origin == "picked")
        for key, each in ours.items()
        if key in theirs
    ]


def _pairs(rows: Iterable[Scored], manifest: Manifest) -> dict[str, Pair]:
    return {row.key: (row.text, _folded(row.reading.text, manifest)) for row in rows}


def _folded(reading: str, manifest: Manifest) -> str:
    """As the labels were, or a model from before a change of convert.label_case would get none."""
    used = manifest.params.get("convert", {})
    return clean_text(reading, used.get("label_case", "keep"), used.get("drop_spaces", False))
