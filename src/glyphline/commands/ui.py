import os
import sys
from typing import Annotated

import typer

from glyphline.cli.shell import stage
from glyphline.core.errors import GlyphlineError


@stage
def ui(port: Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000) -> None:
    """Serve MLflow's UI for this folder's runs, also after the folder has moved."""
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
    os.execve(sys.executable, line, os.environ | settings)
