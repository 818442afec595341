"""The six stages. Each is both `glyphline NAME` and, in a checkout, `python -m stages.NAME`."""

import sys
from pathlib import Path

if __name__ == "stages":
    # Run from a checkout, a stage uses that checkout's library, whichever is installed.
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "src"))
