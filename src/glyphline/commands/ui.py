import os
import sys
from contextlib import suppress
from typing import Annotated

import typer

from glyphline.cli.shell import stage
from glyphline.core.errors import GlyphlineError

_SECONDS_TO_STOP = 10


@stage
def ui(port: Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000) -> None:
    """Serve MLflow's UI for this folder's runs, also after the folder has moved."""
    import psutil

    from glyphline.tracking.runs import link_to_runs
    from glyphline.tracking.store import open_store, store_uri

    if (uri := store_uri()).startswith("http"):
        raise GlyphlineError("MLFLOW_TRACKING_URI names a server. Open that address in a browser.")
    with open_store() as client:
        print(f"Open http://127.0.0.1:{port}/{link_to_runs(client)}")
    sys.stdout.flush()
    # Job workers serve only MLflow's GenAI features, and cost eight processes.
    settings = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    line = [sys.executable, "-m", "mlflow", "ui", *options]
    server = psutil.Popen(line, env=os.environ | settings)
    try:
        raise typer.Exit(server.wait())
    finally:
        # MLflow starts the real server as a child of its own, which would keep the port.
        with suppress(psutil.NoSuchProcess):
            processes = [*server.children(recursive=True), server]
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.terminate()
            psutil.wait_procs(processes, _SECONDS_TO_STOP)
