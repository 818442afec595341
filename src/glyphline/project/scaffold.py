"""Writing a pipeline for the user's data, beside whatever they have already."""

import io
import os
import posixpath
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import SingleQuotedScalarString

from glyphline.core.errors import GlyphlineError
from glyphline.core.project import CHAMPION_FILE, PARAMS_FILE, PIPELINE_FILE, absolute, relative
from glyphline.core.settings import Settings
from glyphline.pipeline.convert.labels import labelled
from glyphline.pipeline.convert.settings import ConvertSettings
from glyphline.project.stamp import data_places, files_outside, outermost
from glyphline.sources.detect import open_source
from glyphline.sources.entry import OpenFiles
from glyphline.versioning import repository, user_data

_TEMPLATES = Path(__file__).parent
_SPARE_FOLDER = "glyphline-out"  # for the outputs, if their usual places are taken
_MAX_WATCHED_PATHS = 8  # in dvc.yaml; `stamp` notices a change in any number of them


def init(folder: Path, source: Path | None, sections: Mapping[str, Settings]) -> Iterator[str]:
    """Yields a line for each thing done. `sections` hold the parameters that the user has set."""
    for name in PIPELINE_FILE, PARAMS_FILE:
        if os.path.lexists(folder / name):
            raise GlyphlineError(
                f"{name} exists, and init overwrites nothing. Edit it, or run init in a new "
                "subfolder, where DVC will find the pipeline too."
            )
    repository.check_tracked(folder, PIPELINE_FILE)
    settings = sections["convert"]
    assert isinstance(settings, ConvertSettings)
    source = source or settings.source
    outside = _checked_inputs(folder, source, settings) if source else []
    linked = outermost(folder, outside)
    watched = (
        [absolute(source), *(linked if len(linked) <= _MAX_WATCHED_PATHS else [])] if source else []
    )

    yaml = YAML()
    yaml.width, yaml.preserve_quotes = 4096, True
    yaml.indent(sequence=4, offset=2)
    yaml.representer.add_representer(type(None), _null)
    pipeline, params = (yaml.load(_TEMPLATES / name) for name in (PIPELINE_FILE, PARAMS_FILE))
    places = pipeline["vars"][0]["path"]
    if source:
        del pipeline["stages"]["prepare"], places["raw"], params["prepare"]
        params["convert"]["compose"]["enabled"] = False
        # DVC would take `${` in a folder's name for a variable.
        extra = [_path_from(folder, path).replace("${", r"\${") for path in watched[1:]]
        pipeline["stages"]["convert"]["deps"][1:1] = extra
    _avoid_user_files(folder, places, watched)
    for name, section in sections.items():
        if name in params:
            _put(params[name], section.model_dump(mode="json", exclude_unset=True))
    _put(params["convert"], {"source": _path_from(folder, watched[0]) if source else places["raw"]})

    yield from repository.set_up(folder)
    for name, document in (PIPELINE_FILE, pipeline), (PARAMS_FILE, params):
        yaml.dump(document, text := io.StringIO())
        with (folder / name).open("x", encoding="utf-8") as file:
            file.write(text.getvalue())
    yield f"Wrote {PIPELINE_FILE} and {PARAMS_FILE}. The model will be {places['onnx']}."
    # DVC would ignore its outputs itself, but an experiment that is applied lacks those rules.
    outputs = [f"/{place}" for name, place in places.items() if name != "report"]
    outputs.append(f"/{posixpath.dirname(places['registered'])}/{CHAMPION_FILE}")
    outputs += [f"/{places['report']}/*", f"!/{places['report']}/metrics.json"]
    if repository.add_lines(
        folder / ".gitignore", ["/mlflow.db*", "/mlruns/", "/source-report/", *outputs]
    ):
        yield "Added the outputs and MLflow's store to .gitignore."
    data = data_places(folder, settings.model_copy(update={"source": source}), outside)
    yield from user_data.keep_out_of_git(folder, data)
    user_data.protect(folder, data)


def _checked_inputs(folder: Path, path: Path, settings: ConvertSettings) -> list[Path]:
    """The files outside the source that it reads. Fails as `convert` would on the labels."""
    if folder.is_relative_to(absolute(path)):
        raise GlyphlineError(
            f"The source {path} holds this folder, and DVC cannot watch its own outputs. Name a "
            "subfolder or a label file, or run init in a folder beside the source."
        )
    with OpenFiles(settings.encoding) as opened:
        source, selection, skipped, *_ = labelled(open_source(path, settings, opened), settings)
        total = selection.total
        if skipped.too_many(total, settings.max_skipped):
            raise skipped.failure(total, settings.max_skipped)
        return files_outside(path, source, settings.named_files().values())


def _avoid_user_files(folder: Path, places: dict[str, str], inputs: list[Path]) -> None:
    """Move the outputs if one would lie on the user's files, which its stage would refuse."""

    def is_free(place: Path) -> bool:
        blocked = any(parent.is_file() for parent in place.parents)
        return not (os.path.lexists(place) or blocked or any(map(place.is_relative_to, inputs)))

    if all(is_free(folder / place) for place in places.values()):
        return
    if not is_free(folder / _SPARE_FOLDER):
        raise GlyphlineError(f"{_SPARE_FOLDER} is needed for the outputs. Move or rename it.")
    for name, place in places.items():
        places[name] = f"{_SPARE_FOLDER}/{place}"


def _path_from(folder: Path, path: Path) -> str:
    """Relative if it is near, so that the repository works wherever it is cloned."""
    near = path.parts[:2] == folder.parts[:2]  # they share more than the root
    return (relative(path, folder) if near else path).as_posix()


def _put(group: dict[str, Any], values: Mapping[str, Any]) -> None:
    for key, value in values.items():
        if isinstance(value, Mapping):
            _put(group[key], value)
        else:
            # In quotes, `007` and `no` are text for DVC as well.
            group[key] = SingleQuotedScalarString(value) if isinstance(value, str) else value


def _null(representer: Any, _: None) -> Any:
    return representer.represent_scalar("tag:yaml.org,2002:null", "null")
