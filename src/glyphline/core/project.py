"""The folder of the pipeline that a command belongs to, and the files that it has by default."""

import os
from pathlib import Path

PIPELINE_FILE, PARAMS_FILE, CORRECTIONS_FILE = "dvc.yaml", "params.yaml", "corrections.csv"
CHAMPION_FILE = "champion.onnx"
DVC_EXPERIMENT = "DVC_EXP_NAME"


def home() -> Path:
    """The working folder, or its original if DVC runs an experiment in a temporary copy."""
    here, original = Path.cwd(), os.environ.get("DVC_ROOT")
    top = next((folder for folder in (here, *here.parents) if (folder / ".dvc").is_dir()), None)
    if top and original and DVC_EXPERIMENT in os.environ:
        return Path(original).resolve() / here.relative_to(top)
    return here


def is_queued_copy() -> bool:
    """Whether this is the copy of the project in which DVC runs a queued experiment.

    Data is replaced in such a copy, so no other path to the project may be mistaken for one.
    """
    return ".dvc" in Path.cwd().parts and not home().samefile(Path.cwd())


def project_of(path: Path) -> Path | None:
    """The nearest folder with a pipeline, from `path` upwards, or else from the working folder."""
    starts = absolute(path), Path.cwd()
    for folder in (folder for start in starts for folder in (start, *start.parents)):
        files = folder / PIPELINE_FILE, folder / PARAMS_FILE
        if all(map(Path.is_file, files)) and b"glyphline" in files[0].read_bytes():
            return relative(folder)
    return None


def absolute(path: Path) -> Path:
    """Without `..`, and with links left alone: a link to the data is the same in every clone."""
    return Path(os.path.normpath(path.expanduser().absolute()))


def relative(path: Path, start: Path = Path()) -> Path:
    """From `start`. On Windows no such path leads to another drive, so that stays absolute."""
    try:
        return Path(os.path.relpath(path, start))
    except ValueError:
        return path.absolute()
