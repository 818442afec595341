"""Which column of a label file holds the images, and which the text, the split and the group."""

import logging
import re
from dataclasses import dataclass
from itertools import islice

from glyphline.core.errors import GlyphlineError
from glyphline.core.labels import header_words
from glyphline.files.image_files import has_image_suffix
from glyphline.sources.source import split_of_word
from glyphline.sources.table import ROWS_PROBED, IsImage, Table

log = logging.getLogger(__name__)

_MAX_OTHER_COLUMNS = 8
_REGEX = re.compile(r"[\\^$*+?(\[{|]")
_IMAGE_WORDS = {"image", "img", "file", "filename", "filepath", "path", "picture", "photo"}
_TEXT_WORDS = {
    *("text", "label", "transcription", "transcript", "gt", "truth", "groundtruth"),
    *("answer", "solution"),
}
_WEAKER_TEXT_WORDS = {
    *("word", "code", "captcha", "value", "target", "identity", "string", "reading", "plate"),
    *("serial", "digit", "char", "character", "class", "annotation", "content", "number", "y"),
}
_ROW_NUMBER_WORDS = {"index", "idx", "unnamed", "0", "no", "nr", "row"}
_UNUSED_SPLITS = (["split"], ["fold"], ["is", "valid"], ["is", "val"], ["is", "test"])
_NEVER_TEXT_WORDS = {
    *("id", "idx", "index", "key", "unnamed", "width", "height", "size", "length", "len", "count"),
    *("note", "comment", "date", "time", "score", "confidence", "source", "url", "split", "hash"),
    *("prediction", "predicted", "pred", "reason"),
}


@dataclass(frozen=True)
class Columns:
    image: int
    text: int
    split: int | None
    group: int | None


def header_score(cells: list[str], wanted: list[str]) -> int:
    """How many of `cells` read like column names."""
    usual = _IMAGE_WORDS | _TEXT_WORDS | _WEAKER_TEXT_WORDS | {"id", "split"}
    names = [_words(name) for name in wanted if not name.isdecimal()]
    named = (_words(cell) for cell in cells if not re.search(r"\d|\.\w{3,4}$", cell))
    return sum(2 * (_words(cell) in names) for cell in cells) + sum(
        len(words) <= 3 and bool(usual.intersection(words)) for words in named
    )


def find_columns(
    table: Table,
    file: object,
    image_column: str | None,
    text_column: str | None,
    group_column: str | None,
    is_image: IsImage,
) -> Columns | None:
    """None if the table lacks images or anything that could be their text."""
    values = [[row.cell(at) for row in table.rows] for at in range(len(table.names))]
    if image_column:
        image = _position(table, image_column, f"convert.columns.image is not in {file}")
    else:
        shares = [sum(map(is_image, column[:ROWS_PROBED])) for column in values]
        if max(shares, default=0) < max(1, min(len(table.rows), ROWS_PROBED) / 2):
            return None
        fitting = [at for at, share in enumerate(shares) if share > max(shares) * 0.9]
        ranks = {at: _image_rank(table.names[at], values[at]) for at in fitting}
        best = [at for at in fitting if ranks[at] == max(ranks.values())]
        image = best[0]
        if not ranks[image][0]:  # bare numbers in two columns may each name some image
            _refuse_if_ambiguous(table, values, best, "image", file)
    others = [at for at, column in enumerate(values) if at != image and any(column)]
    split = next((at for at in others if _holds_splits(table.names[at], values[at])), None)
    for name in (table.names[at] for at in others) if split is None else ():
        if _words(name) in _UNUSED_SPLITS:
            log.warning(
                "Column %r of %s is unused, because its values are not train, val or test.",
                name,
                file,
            )
    # Punctuation counts for nothing in a column's name, but it makes a regex.
    group = None
    if group_column and (group_column in table.names or not _REGEX.search(group_column)):
        group = _found(table, group_column)
    if text_column:
        if (last := rest_of_line(text_column)) is not None:
            text_column = str(last)
        text = _position(table, text_column, f"convert.columns.text is not in {file}")
        if text == image:
            raise GlyphlineError(f"convert.columns.text names the column of images in {file}.")
        return Columns(image, text, None if split == text else split, group)
    others = [at for at in others if at not in (split, group)] or [a for a in others if a != split]
    candidates = _text_candidates(table.names, values, image, others)
    _refuse_if_ambiguous(table, values, candidates, "text", file)
    return Columns(image, candidates[0], split, group) if candidates else None


def by_usual_names(header: list[str]) -> tuple[int, int] | None:
    """The image's and the text's column in a file with no rows yet, if the names leave no doubt."""
    images, texts = (
        [at for at, name in enumerate(header) if "".join(_words(name)) in usual]
        for usual in (_IMAGE_WORDS | {"imagepath", "imagename"}, _TEXT_WORDS)
    )
    return (images[0], texts[0]) if len(images) == len(texts) == 1 else None


def rest_of_line(column: str | None) -> int | None:
    """`1-` is column 1 and all that follows it."""
    return int(match[1]) if (match := re.fullmatch(r"([0-9]{1,4})-", column or "")) else None


def other_columns(table: Table, columns: Columns) -> dict[int, str]:
    """Those that could have been the text, each with the setting that takes it."""
    head, taken = table.rows[:ROWS_PROBED], (columns.image, columns.text, columns.split)
    others = (
        (at, f"convert.columns.text={name or at}")
        for at, name in enumerate(table.names)
        if at not in taken and any(row.cell(at) for row in head)
        if not (_NEVER_TEXT_WORDS - {"id"}).intersection(_words(name))
    )
    return dict(islice(others, _MAX_OTHER_COLUMNS))


def column_name(table: Table, column: int) -> str:
    return repr(table.names[column]) if table.names[column] else str(column)


def _refuse_if_ambiguous(
    table: Table, values: list[list[str]], candidates: list[int], role: str, file: object
) -> None:
    if len({tuple(values[at]) for at in candidates}) > 1:
        options = " or ".join(_shown(table, at) for at in candidates[:6])
        uncut = ""
        to_the_end = candidates == list(range(candidates[0], len(values))) and role == "text"
        if to_the_end and not any(table.names) and table.syntax.endswith("separated"):
            uncut = f", or set that to {candidates[0]}- if the rest of each line is one text"
        raise GlyphlineError(
            f"The {role} in {file} could be in column {options}. Choose with "
            f"convert.columns.{role}{uncut}."
        )


def _holds_splits(name: str, column: list[str]) -> bool:
    known = [split_of_word(cell) is not None for cell in column if cell]
    if _words(name) in (["split"], ["set"], ["subset"], ["partition"]):
        return any(known)
    return sum(known) > len(known) * 0.8 and not _TEXT_WORDS.intersection(_words(name))


def _image_rank(name: str, column: list[str]) -> tuple[bool, ...]:
    """A row number or a label can also fit the images' stems, so other signs count for more."""
    words = set(_words(name))
    return (
        any(map(has_image_suffix, column[:ROWS_PROBED])),
        bool(words & _IMAGE_WORDS),
        not words & _TEXT_WORDS,
        bool(words - _ROW_NUMBER_WORDS),
        len(set(column)) > len(column) * 0.9,
    )


def _text_candidates(
    names: list[str], values: list[list[str]], image: int, filled: list[int]
) -> list[int]:
    words = {at: _words(name) for at, name in enumerate(names) if at != image}
    # A text column that is empty is still the text column: its neighbour must not stand in.
    if exact := [at for at in words if "".join(words[at]) in _TEXT_WORDS]:
        return [at for at in exact if at in filled] or exact[:1]
    possible = [at for at in filled if not _NEVER_TEXT_WORDS.intersection(words[at])]
    for usual in _TEXT_WORDS, _WEAKER_TEXT_WORDS:
        if named := [at for at in possible if usual.intersection(words[at])]:
            return named
    # With no name to go by, an `id` that is no row number may be the serial number in the picture.
    ids = (at for at in filled if words[at] == ["id"])
    possible += [at for at in ids if not _is_uninformative(values[at], may_count=True)]
    if len(possible) < 2:
        return possible
    informative = [at for at in possible if not _is_uninformative(values[at], may_count=at < image)]
    return informative or possible


def _is_uninformative(column: list[str], may_count: bool) -> bool:
    """True for one value throughout, and for a row counter, which comes before the images."""
    counts = (all(cell == str(n) for n, cell in enumerate(column, start)) for start in (0, 1))
    return len(column) > 2 and (len(set(column)) == 1 or (may_count and any(counts)))


def _found(table: Table, wanted: str) -> int | None:
    if wanted in table.names:
        return table.names.index(wanted)
    for at, name in enumerate(table.names):
        if name and "".join(_words(name)) == "".join(_words(wanted)) != "":
            return at
    return int(wanted) if wanted.isdecimal() and int(wanted) < len(table.names) else None


def _position(table: Table, wanted: str, problem: str) -> int:
    if (position := _found(table, wanted)) is not None:
        return position
    options = ", ".join(_shown(table, at) for at in range(min(len(table.names), 12)))
    raise GlyphlineError(f"{problem}: it is {wanted!r}, and the columns are {options}.")


def _shown(table: Table, column: int) -> str:
    example = table.rows[0].cell(column)[:30] if table.rows else ""
    return f"{column_name(table, column)} (as in {example!r})"


def _words(name: str) -> list[str]:
    """`imageFile`, `Image files` and `image_file` are one name."""
    return [re.sub(r"(?<=[^si])s$", "", word) for word in header_words(name)]
