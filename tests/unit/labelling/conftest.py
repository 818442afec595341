import pytest


@pytest.fixture(autouse=True)
def _at_a_projects_top(tmp_path):
    """Otherwise the temporary folders above would be searched for label files."""
    (tmp_path / ".git").mkdir()
