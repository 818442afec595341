"""Reading with an exported browser folder in headless Chromium, for benchmarks and tests."""

import base64
import shutil
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from playwright.sync_api import Page

NODE_MODULES = Path(sys.prefix, "test-web/node_modules")  # which `make test` installs
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")

_READ_ALL = """async (files) => {
  const ort = await import("./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs");
  const reader = await (await import("./glyphline.js")).loadReader(ort, "./");
  const blobs = files.map((file) => new Blob([Uint8Array.from(atob(file), c => c.charCodeAt(0))]));
  const [readings, started] = [[], performance.now()];
  for (const blob of blobs) readings.push(await reader.read(blob));
  return [readings, (performance.now() - started) / blobs.length];
}"""


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def opened(page: Page, folder: Path) -> Iterator[None]:
    """The example page, served on loopback."""
    (modules := folder / "node_modules").symlink_to(NODE_MODULES)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Quiet, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            page.goto(f"http://127.0.0.1:{server.server_port}/")
            page.wait_for_selector("#drop:visible", timeout=120_000)
            yield
        finally:
            server.shutdown()
            modules.unlink()


def read_all(page: Page, files: Sequence[bytes]) -> tuple[list[dict[str, Any]], float]:
    """The readings, and the milliseconds for each."""
    readings, milliseconds = page.evaluate(_READ_ALL, [base64.b64encode(f).decode() for f in files])
    return readings, milliseconds
