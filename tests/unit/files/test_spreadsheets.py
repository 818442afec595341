import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glyphline.files.spreadsheets import escape, unescape, unescape_number


@pytest.mark.parametrize(
    "label",
    ["007", "1e5", "3-4", "1/2", "12.50", "MAR1", "true", "1" * 16, "-05", "=1+1", "@a", "5%"],
)
def test_what_a_spreadsheet_would_change_is_marked(label):
    assert escape(label, numbers=True) == f"'{label}"


@pytest.mark.parametrize("label", ["0", "123", "ab12", "2b827", "1+1=", "汉字", "007.png"])
def test_other_labels_are_written_plainly(label):
    assert escape(label, numbers=True) == label


@settings(derandomize=True, max_examples=2000)
@given(st.text("'=-+01e./a ", max_size=6))
def test_every_label_comes_back_as_it_went(label):
    assert unescape_number(unescape(escape(label, numbers=True))) == label
