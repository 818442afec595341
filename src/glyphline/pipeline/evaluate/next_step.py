"""The one step that should help a model most, as a command to run where `evaluate` ran."""

import shlex
from pathlib import Path
from typing import NamedTuple

from glyphline.core.project import CORRECTIONS_FILE, project_of, relative
from glyphline.core.starts import SUGGESTED_RECOGNISER
from glyphline.files.image_files import has_image_suffix, visible_names
from glyphline.model_info import ModelInfo
from glyphline.records.manifest import Manifest
from glyphline.report import EXAMPLE_FILE

GOOD_ACCURACY = 0.9  # below it, another way to train is worth trying

_MIN_FLAGGED_SHARE = 0.04  # of the labels: a few are flagged even where all are right
_MIN_UNLABELLED = 20
_LABELS_FILE = "labels.csv"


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
    numeric: bool
    only_scored: bool  # whether the records were made from a source only to be scored


def next_step(standing: Standing, info: ModelInfo, manifest: Manifest, paths: Paths) -> Step:
    model, report = relative(paths.model), relative(paths.report)
    source = paths.source and relative(paths.source)
    in_project, labels = project_of(Path()) == Path(), sum(manifest.counts.values())
    again = "run `dvc repro`" if in_project else "convert and train again"
    if standing.only_scored:
        if in_project and source and info.data_hash != manifest.data_hash:
            advice = "To judge every new model by these images, make them the test split."
            return Step(advice, _experiment(f"convert.test_source={_quoted(source)}"))
        return _use(model, report)

    if standing.flagged >= max(1, _MIN_FLAGGED_SHARE * labels) and standing.accuracy >= 0.5:
        advice = f"Review the {standing.flagged:,} suspect label(s), and then {again}."
        advice += "" if in_project else f" Name {CORRECTIONS_FILE} in convert.corrections."
        return Step(advice, _command("label", report))
    weak, more = standing.accuracy < GOOD_ACCURACY, _labelling(source, labels)
    # On displays and drums, a recogniser for ordinary print does no better than the base.
    is_print = not (standing.numeric or manifest.composed)
    if (
        weak
        and is_print
        and info.start == "builtin"
        and not info.pretrained
        and (in_project or source)
    ):
        start = f"train.start_from={SUGGESTED_RECOGNISER}"
        advice = (
            "Start from PP-OCR, a large pretrained recogniser that mostly reads print better. It "
            "is downloaded once, and gives a larger and slower model."
        )
        if in_project:
            return Step(advice, _experiment(start))
        if not any(map(Path.exists, (Path("dvc.yaml"), Path("params.yaml")))) and source:
            return Step(advice, f"{_command('init', '--source', source, '-S', start)} && dvc repro")
    if more and (weak or labels < 1000):
        folder, file = more
        advice = f"Label more images with this model's suggestions, and then {again}."
        return Step(advice, _command("label", folder, "--out", file, "--model", model))
    if weak and in_project and manifest.composed:
        return Step(
            "Compose more captchas.",
            _experiment(f"convert.compose.train_count={2 * manifest.counts['train']}"),
        )
    if standing.flagged:
        return Step(f"Review the {standing.flagged:,} suspect label(s).", _command("label", report))
    step = _use(model, report)
    if weak:
        advice = (
            f"Add labelled images to the source, and {again}. Until then, check doubtful readings."
        )
        return step._replace(advice=advice)
    return step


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
