"""The commands. Each module is both `glyphline NAME` and `python -m stages.NAME`.

They import the library inside their functions, so that `--help` is quick and needs no extra.
"""

import sys
from pathlib import Path

if __name__ == "stages":
    # Run from a checkout, use that checkout's library: it is the one whose files DVC watches.
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "src"))
