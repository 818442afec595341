from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from glyphline.cli.shell import AnyModel, command, require_train_extra

DRIFTED = 3  # 1 is a failure, and 2 a wrong command line


@command
def drift(
    model: AnyModel,
    folder: Annotated[Path, typer.Argument(help="A folder of new images. It needs no labels.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    page: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a page with example images.")
    ] = None,
    mlflow: Annotated[bool, typer.Option("--mlflow", help="Log the check as a run.")] = False,
) -> None:
    """Say whether new images differ from those that a model knows. Exits with 3 if they do."""
    from glyphline.core.outputs import atomic_file
    from glyphline.drift.check import check_drift
    from glyphline.drift.page import is_drift_page, render_page
    from glyphline.reading.onnx_model import load_model

    if mlflow:
        require_train_extra("--mlflow", ("mlflow", "psutil", "google_crc32c"))
    with atomic_file(page, ".html", is_drift_page, "--page") if page else nullcontext() as path:
        report, files = check_drift(loaded := load_model(model), model, folder)
        content = render_page(report, files, loaded) if path or mlflow else b""
        if path:
            path.write_bytes(content)
    if as_json:
        print(report.model_dump_json(ensure_ascii=True))
    else:
        print(report.summary(), *(f"- {change}" for change in report.changes), sep="\n")
        if any(finding.drifted for finding in report.findings):
            print("Check the camera and the cropping. If they are right, `pick` images to label.")
    if mlflow:
        from glyphline.drift.logging_to_mlflow import log_drift

        log_drift(report, loaded.info, content)
    if report.drifted:
        raise typer.Exit(DRIFTED)
