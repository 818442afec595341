"""The built-in weights, which threads of `convert` and `label` load on their first use."""

import ast
import time
from concurrent.futures import ThreadPoolExecutor

from glyphline.model.base import LOCATOR_FILE, Base, load_weights


def test_threads_that_load_weights_never_parse_headers_at_once(monkeypatch):
    """Python 3.11.7 fails with a SystemError in a few of such overlaps."""
    parse, parsing, counts = ast.parse, [], []

    def slow_parse(*arguments, **options):
        parsing.append(None)
        counts.append(len(parsing))
        time.sleep(0.002)
        parsing.pop()
        return parse(*arguments, **options)

    with monkeypatch.context() as patch, ThreadPoolExecutor(6) as pool:
        patch.setattr(ast, "parse", slow_parse)
        loading = [pool.submit(Base.load) for _ in range(3)]
        loading += [pool.submit(load_weights, LOCATOR_FILE) for _ in range(3)]
    assert all(each.result() for each in loading)
    assert max(counts) == 1
