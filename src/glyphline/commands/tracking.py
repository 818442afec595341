"""The commands that talk to MLflow: `ui`, `send` and `download`."""

import os
import shutil
import socket
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from glyphline.cli.shell import command, require_train_extra, stage
from glyphline.core.errors import GlyphlineError
from glyphline.core.project import project_of

_SECONDS_TO_STOP = 10
_STANDARD_ERROR = 2  # for what MLflow prints, so that the address comes first


@stage
def ui(
    port: Annotated[
        int, typer.Option(min=1, max=65535, help="Serve the UI on this port of 127.0.0.1.")
    ] = 5000,
) -> None:
    """Serve MLflow's UI for this project's runs, even if it has been moved."""
    import psutil

    from glyphline.tracking.runs import link_to_runs
    from glyphline.tracking.store import STORE_FILE, has_store, open_store, store_uri
    from glyphline.web.listening import LOOPBACK, listen

    if not has_store():
        here = Path.cwd()
        above = (up for up in here.parents if (up / STORE_FILE).is_file())
        if not (project := project_of(here) or next(above, None)):
            raise GlyphlineError(
                f"There is no {STORE_FILE} in this folder or above it, so there are no runs to "
                "show. Train first, or set MLFLOW_TRACKING_URI."
            )
        os.chdir(project)
    if (uri := store_uri()).startswith("http"):
        raise GlyphlineError("MLFLOW_TRACKING_URI names a server. Open that address in a browser.")
    with open_store() as client:
        link = link_to_runs(client)
    listener, address = listen(LOOPBACK, port)  # MLflow would say it with a trace, and late
    listener.close()
    # Job workers serve only MLflow's GenAI features, and cost eight processes.
    settings = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    line = [sys.executable, "-m", "mlflow", "ui", *options]
    server = psutil.Popen(line, env=os.environ | settings, stdout=_STANDARD_ERROR)
    try:
        while server.poll() is None and not _answers(port):
            time.sleep(0.2)
        if server.poll() is None:
            print(f"Open {address}/{link}", flush=True)
        raise typer.Exit(server.wait())
    finally:
        # MLflow starts the real server as a child of its own, which would keep the port.
        with suppress(psutil.NoSuchProcess):
            processes = [*server.children(recursive=True), server]
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.terminate()
            psutil.wait_procs(processes, _SECONDS_TO_STOP)


def _answers(port: int) -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
        return True
    return False


@stage
def send() -> None:
    """Send MLflow what a training could not log while the store was unreachable."""
    from glyphline.tracking.outbox import send_all_unsent

    lines = [f"Sent the rest of MLflow run {run_id}." for run_id in send_all_unsent()]
    print("\n".join(lines) or "Nothing is waiting to be sent from this folder.")


@command
def download(
    model: Annotated[
        str,
        typer.Argument(help="A registered model, as models:/NAME@ALIAS or models:/NAME/VERSION."),
    ],
    out: Annotated[Path, typer.Option(help="The file to write.")] = Path("model.onnx"),
) -> None:
    """Fetch a registered model's ONNX file, which can then be used without MLflow."""
    if not model.startswith("models:/"):
        raise GlyphlineError(
            f"{model} is not an address in the registry, such as models:/NAME@champion."
        )
    require_train_extra("`download`", ("mlflow",))

    from glyphline.files.outputs import atomic_file
    from glyphline.reading.onnx_model import OnnxModel
    from glyphline.tracking.download import download_model, is_registered

    # What the registry holds can be fetched again, so replacing it loses nothing.
    with atomic_file(out, ".onnx", is_registered) as path, tempfile.TemporaryDirectory() as folder:
        info = OnnxModel(file := download_model(model, Path(folder)), name=model).info
        shutil.copyfile(file, path)
    print(f"Wrote {out} ({out.stat().st_size / 1000:,.0f} kB), from run {info.run_id}.")
