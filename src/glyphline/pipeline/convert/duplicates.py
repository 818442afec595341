"""`duplicates.csv`: the samples that share their pixels, and whether their labels agree."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from glyphline.files.spreadsheets import write_csv
from glyphline.images.samples import Split
from glyphline.records.summary import DUPLICATES_COLUMNS, DUPLICATES_FILE
from glyphline.sources.source import Sample

_GROUPS = """
    CREATE TABLE groups AS
    SELECT image, count(*) AS size, count(DISTINCT text) > 1 AS conflict, min(key) AS first
    FROM samples GROUP BY image HAVING size > 1
"""
_ROWS = """
    SELECT key, text, split, first, CASE WHEN conflict THEN 'yes' ELSE 'no' END
    FROM samples JOIN groups USING (image) ORDER BY conflict DESC, first, key
"""
_TEST_TEXTS = """
    WITH tests AS (SELECT text FROM samples WHERE split = 'test' ORDER BY image LIMIT 2000)
    SELECT text, coalesce(times, 0) FROM tests LEFT JOIN (
        SELECT text, count(*) AS times FROM samples
        WHERE split = 'train' AND text IN tests GROUP BY text
    ) USING (text)
"""


class Copies(NamedTuple):
    copies: int  # samples beyond the first of each image
    conflicts: int  # images with more than one label
    example: list[tuple[str, str]]  # keys and labels of one such image


class Duplicates:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("CREATE TABLE samples (image BLOB, key TEXT, text TEXT, split TEXT)")

    def add(self, sample: Sample, split: Split, digest: bytes) -> None:
        if not sample.box and sample.photograph not in ("", sample.key):
            return  # a further text of one photograph is no copy of it
        row = digest[:12], sample.key, sample.text, split
        self._database.execute("INSERT INTO samples VALUES (?, ?, ?, ?)", row)

    def key_of(self, digest: bytes) -> str | None:
        """Of a sample with these pixels. Comes after the last `add`."""
        self._database.execute("CREATE INDEX IF NOT EXISTS images ON samples (image)")
        query = "SELECT min(key) FROM samples WHERE image = ?"
        key: str | None = self._database.execute(query, [digest[:12]]).fetchone()[0]
        return key

    def test_texts(self) -> list[tuple[str, int]]:
        """Of some test samples, each with the number of training samples that have it too."""
        return self._database.execute(_TEST_TEXTS).fetchall()

    def save(self, folder: Path) -> Copies:
        query = self._database.execute
        query(_GROUPS)
        write_csv(folder / DUPLICATES_FILE, DUPLICATES_COLUMNS, query(_ROWS))
        copies, conflicts = query("SELECT total(size - 1), total(conflict) FROM groups").fetchone()
        example = query(
            "SELECT min(key), text FROM samples WHERE image = "
            "(SELECT image FROM groups WHERE conflict ORDER BY first) GROUP BY text LIMIT 2"
        )
        return Copies(int(copies), int(conflicts), example.fetchall())


@contextmanager
def finding_duplicates() -> Iterator[Duplicates]:
    # A nameless database is a temporary file, so memory does not grow with the source.
    try:
        with closing(sqlite3.connect("")) as database:
            yield Duplicates(database)
    except sqlite3.OperationalError as error:
        raise OSError(f"Cannot write a temporary file: {error}.") from error
