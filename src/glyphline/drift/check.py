"""Checking a folder of images against a model's profile."""

import heapq
import logging
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from glyphline.core.errors import GlyphlineError
from glyphline.core.progress import tracked
from glyphline.core.threads import on_all_cores
from glyphline.drift.comparison import Finding, compare
from glyphline.files.stored import VersionedJson
from glyphline.images.decoding import BadImageError
from glyphline.reading.inputs import inputs_at
from glyphline.reading.onnx_model import OnnxModel
from glyphline.reading.printing import visible
from glyphline.reading.profile import FOUND, Measured, measure
from glyphline.reading.reader import Reader, located_line, measured_photograph
from glyphline.sources.source import key_of

log = logging.getLogger(__name__)

_MIN_IMAGES = 30

_MIN_PROFILE_IMAGES = 20
_MAX_IMAGES = 2000  # more would show nothing that these do not
_MAX_UNREADABLE_SHARE = 0.1


class DriftReport(VersionedJson):
    format_version: int = 1
    drifted: bool
    changes: list[str]
    folder: str
    images: int
    measured: int
    unreadable: int  # of those that were tried
    profile_images: int
    run_id: str
    findings: list[Finding]

    def summary(self) -> str:
        count = f"{self.images:,} images in {visible(self.folder)}"
        some = f" ({self.measured:,} were measured.)" if self.measured < self.images else ""
        return (
            f"{'Drift' if self.drifted else 'No drift'}: {count} are "
            f"{'unlike' if self.drifted else 'like'} the {self.profile_images:,} in the "
            f"model's profile.{some}"
        )


def check_drift(model: OnnxModel, name: str, folder: Path) -> tuple[DriftReport, dict[str, Path]]:
    """The report, and the files that were measured, by their names in it."""
    if not (profile := model.info.profile):
        raise GlyphlineError(
            f"{name} has no profile, as an earlier release exported it. Run `glyphline export` "
            "again, or `dvc repro`."
        )
    if profile.images < _MIN_PROFILE_IMAGES:
        raise GlyphlineError(
            f"The profile of {name} has only {profile.images} images, and a drift check needs "
            f"{_MIN_PROFILE_IMAGES}. Label more, and train again."
        )
    sample, total = _sample_of(folder)
    _check_enough(folder, total, "")
    reader = Reader(model)

    def measured(path: Path) -> Measured | BadImageError:
        try:
            if FOUND in profile.measures:
                return measured_photograph(reader, model, path)
            pixels = model.fitted(located_line(reader, model, path)[0])
            return measure(pixels, reader.read_crop(pixels))  # read as its record would have been
        except BadImageError as error:
            return error

    files, images, causes = dict[str, Path](), list[Measured](), Counter[str]()
    results = tracked(on_all_cores(measured, sample), "measuring", len(sample))
    for path, result in zip(sample, list(results), strict=True):
        if isinstance(result, BadImageError):
            if not causes[result.reason]:
                log.warning("%s: %s.", visible(str(path)), result.reason)
            causes[result.reason] += 1
        else:
            files[key_of(str(path))] = path
            images.append(result)
    if not (broken := causes.total() >= _MAX_UNREADABLE_SHARE * len(sample)):
        _check_enough(folder, len(images), " that can be read")
    findings = list(compare(profile, images, list(files))) if len(images) >= _MIN_IMAGES else []
    changes = [f.message for f in sorted(findings, key=lambda f: -abs(f.shift)) if f.message]
    if broken:
        changes.insert(0, f"{causes.total() / len(sample):.0%} of the files cannot be read.")
    report = DriftReport(
        drifted=bool(changes),
        changes=changes,
        folder=key_of(str(folder)),
        images=total,
        measured=len(images),
        unreadable=causes.total(),
        profile_images=profile.images,
        run_id=model.info.run_id,
        findings=findings,
    )
    return report, files


def _sample_of(folder: Path) -> tuple[list[Path], int]:
    """A pseudo-random sample that is the same each time, and the number of images in all."""
    if not folder.is_dir():
        raise GlyphlineError(f"{folder} is not a folder. Name a folder of new images.")
    total = 0

    def paths() -> Iterator[Path]:
        nonlocal total
        for name, image in inputs_at(folder, warn=False):
            if isinstance(image, Path):
                total += 1
                yield image
            else:
                log.warning("%s: %s.", visible(name), image)

    def path_hash(path: Path) -> int:
        return zlib.crc32(bytes(path.relative_to(folder)))

    return sorted(heapq.nsmallest(_MAX_IMAGES, paths(), path_hash)), total


def _check_enough(folder: Path, count: int, which: str) -> None:
    if count < _MIN_IMAGES:
        raise GlyphlineError(
            f"{folder} holds {count} image(s){which}, too few to tell. Collect at least "
            f"{_MIN_IMAGES}, and 200 to find smaller changes."
        )
