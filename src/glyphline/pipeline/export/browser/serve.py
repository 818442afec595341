"""Serves this folder on 127.0.0.1: `python serve.py [PORT]`.

`python -m http.server` takes each file's type from the system. Windows often calls JavaScript
plain text, and a browser then refuses to load the modules.
"""

import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

if __name__ == "__main__":
    types = {".js": "text/javascript", ".mjs": "text/javascript", ".wasm": "application/wasm"}
    SimpleHTTPRequestHandler.extensions_map |= types
    handler = partial(SimpleHTTPRequestHandler, directory=str(Path(__file__).parent))
    port = int(sys.argv[1]) if sys.argv[1:] else 8000
    with ThreadingHTTPServer(("127.0.0.1", port), handler) as server:
        print(f"Open http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()
