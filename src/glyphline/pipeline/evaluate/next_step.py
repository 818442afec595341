"""The one step that should help a model most, as a command to run where `evaluate` ran."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from glyphline.core.project import CORRECTIONS_FILE, project_of, relative
from glyphline.core.starts import FEW_IMAGES, SUGGESTED_RECOGNISER
from glyphline.files.image_files import has_image_suffix, visible_names
from glyphline.model_info import ModelInfo
from glyphline.pipeline.evaluate.findings import GOOD_ACCURACY, worth_reviewing
from glyphline.pipeline.evaluate.suspects import Suspect
from glyphline.records.manifest import Manifest
from glyphline.report import EXAMPLE_FILE
from glyphline.report.evaluation import Evaluation

_MIN_FLAGGED_SHARE = 0.04  # of the labels: a few are flagged even where all are right
_MIN_UNLABELLED = 20
_MANY_LABELS, _NEAR_PERFECT = 400, 0.98
_LABELS_FILE, _TRIAL = "labels.csv", "with-ppocr"


class Step(NamedTuple):
    advice: str
    command: str


class Paths(NamedTuple):
    model: Path
    report: Path
    source: Path | None  # of the records, if it is known


class Standing(NamedTuple):
    """What the choice rests on."""

    accuracy: float
    flagged: int  # labels, that a review would show
    only_scored: bool  # whether the records were made from a source only to be scored

    @classmethod
    def of(cls, evaluation: Evaluation, suspects: Sequence[Suspect]) -> "Standing":
        flagged = worth_reviewing(suspects, evaluation)
        return cls(evaluation.best_known.accuracy, flagged, not evaluation.records)


def source_of(manifest: Manifest, named: Path | None) -> Path | None:
    """The records keep its name alone."""
    if not (name := manifest.source_name):
        return None
    path = named.expanduser() if named and named.name == name else Path(name)
    return path if path.exists() else None


def next_step(standing: Standing, info: ModelInfo, manifest: Manifest, paths: Paths) -> Step:
    model, report = relative(paths.model), relative(paths.report)
    source = paths.source and relative(paths.source)
    in_project, labels = project_of(Path()) == Path(), sum(manifest.counts.values())
    has_experiments = in_project and bool(info.git_commit)  # DVC needs a commit for them
    again = "run `dvc repro`" if in_project else "convert and train again"
    if standing.only_scored:
        if has_experiments and source:
            advice = "To judge new models by these images, make them the test split."
            return Step(advice, _experiment(f"convert.test_source={_quoted(source)}"))
        return _use(model, report)

    review = f"Review the {standing.flagged:,} suspect label(s), and then {again}."
    review += "" if in_project else f" Name {CORRECTIONS_FILE} in convert.corrections."
    if standing.flagged >= max(1, _MIN_FLAGGED_SHARE * labels) and standing.accuracy >= 0.5:
        return Step(review, _command("label", report))
    weak = standing.accuracy < GOOD_ACCURACY
    # With many labels, more of them gain less than a larger network does.
    levelled_off = labels >= _MANY_LABELS and standing.accuracy < _NEAR_PERFECT
    from_base = info.start == "builtin" and not (info.pretrained or manifest.composed)
    if (weak or levelled_off) and from_base and (step := _from_ppocr(has_experiments, source)):
        return step
    if (weak or labels < FEW_IMAGES) and (more := _labelling(source, labels)):
        advice = f"Label more images with this model's suggestions, and then {again}."
        return Step(advice, _command("label", more[0], "--out", more[1], "--model", model))
    if standing.flagged:
        return Step(review, _command("label", report))
    if weak:
        advice = f"Add labelled images, and {again}. Until then, check the doubtful readings."
        return _use(model, report)._replace(advice=advice)
    return _use(model, report)


def _from_ppocr(as_experiment: bool, source: Path | None) -> Step | None:
    start = f"train.start_from={SUGGESTED_RECOGNISER}"
    advice = (
        "Start from PP-OCR, a large pretrained recogniser that mostly reads better, and gains more "
        "from labels. It is downloaded once, and gives a larger and slower model."
    )
    if as_experiment:
        return Step(advice, _experiment(start))
    if not source or os.path.lexists(_TRIAL) or Path.cwd().is_relative_to(source.resolve()):
        return None
    init = _command("init", "--source", relative(source, Path(_TRIAL)), "-S", start)
    return Step(
        f"{advice} This tries it in a new folder, with default parameters.",
        f"mkdir {_TRIAL} && cd {_TRIAL} && {init} && dvc repro",
    )


def _use(model: Path, report: Path) -> Step:
    advice = "Read new images in place of this example, and check those that are marked doubtful."
    return Step(advice, _command("predict", model, report / EXAMPLE_FILE))


def _labelling(source: Path | None, labels: int) -> tuple[Path, Path] | None:
    """A folder with more images than there are labels, and the file from which those came."""
    if not source:
        return None
    folder, file = (source, source / _LABELS_FILE) if source.is_dir() else (source.parent, source)
    if not file.is_file() or file.suffix.lower() not in (".csv", ".tsv"):
        return None
    if project_of(folder) and folder.resolve() == Path.cwd():  # which holds the outputs' pictures
        return None
    images = sum(map(has_image_suffix, visible_names(folder)))
    return (folder, file) if images >= labels + _MIN_UNLABELLED else None


def _command(*words: str | Path) -> str:
    plain = (
        f"./{word}" if isinstance(word, Path) and str(word)[0] == "-" else str(word)
        for word in words
    )
    return shlex.join(["glyphline", *plain])


def _experiment(setting: str) -> str:
    return shlex.join(["dvc", "exp", "run", "-S", setting])


def _quoted(path: Path) -> str:
    """For DVC's own syntax, in which a comma or a bracket has a meaning."""
    text = path.as_posix()
    return text if shlex.quote(text) == text and "," not in text else repr(text)
