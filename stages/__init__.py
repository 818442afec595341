"""The six stages. Each is both `glyphline NAME` and, in a checkout, `python -m stages.NAME`."""

import sys
from pathlib import Path

if __name__ == "stages":
    # Run from a checkout, use that checkout's library: it is the one whose files DVC watches.
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "src"))
