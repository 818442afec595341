import re
import warnings

import pytest

from glyphline.ctc.pattern import pattern_automaton


@pytest.mark.parametrize(
    "pattern", ["[[a]", "[a&&b]", "[+--]", "[a-b--0]", "[^a||~~]", r"[]\-[]", r"\[[a]", "[--0]"]
)
def test_a_pattern_compiles_as_in_python_with_no_warning_and_no_filter(pattern, monkeypatch):
    symbols = "[]ab&|~+,-./0"
    with warnings.catch_warnings(action="ignore"):
        texts = [*symbols, "[a"]
        expected = [text for text in texts if re.fullmatch(pattern, text)]
    re.purge()
    with warnings.catch_warnings(action="error"):
        monkeypatch.setattr(warnings, "catch_warnings", None)  # which no thread may use
        allowed = pattern_automaton(pattern, {s: at for at, s in enumerate(symbols, 1)})
        monkeypatch.undo()
    assert [t for t in texts if tuple(symbols.index(s) + 1 for s in t) in allowed] == expected
