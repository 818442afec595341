"""Two models, scored afresh on the same test records."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from glyphline.core.labels import clean_text
from glyphline.core.progress import tracked
from glyphline.core.scores import Pair, Score, score
from glyphline.reading.reader import Reader
from glyphline.records.manifest import Manifest
from glyphline.records.shards import read_records
from glyphline.report.comparison import Difference


class Comparison(BaseModel, frozen=True):
    champion_version: int
    champion: Score
    challenger: Score
    only_champion_right: int
    only_challenger_right: int
    p_value: float | None = None  # the chance that an equal model would gain as much

    @classmethod
    def of(cls, version: int, champion: Sequence[Pair], challenger: Sequence[Pair]) -> "Comparison":
        difference = Difference.of(champion, challenger)
        return cls(
            champion_version=version,
            champion=difference.other,
            challenger=score(challenger),
            only_champion_right=difference.lost,
            only_challenger_right=difference.gained,
            p_value=difference.p_better,
        )

    @property
    def won(self) -> bool:
        ours, theirs = self.challenger, self.champion
        return (ours.accuracy, -ours.cer) > (theirs.accuracy, -theirs.cer)

    def __str__(self) -> str:
        ours, theirs = self.challenger, self.champion
        figures = f"{ours.accuracy:.2%} against {theirs.accuracy:.2%}"
        if ours.accuracy == theirs.accuracy:
            figures = f"{ours.accuracy:.2%} each, CER {ours.cer:.2%} against {theirs.cer:.2%}"
        return (
            f"{figures} on the same {ours.count:,} test images ({self.only_challenger_right:,} "
            f"gained, {self.only_champion_right:,} lost)"
        )


def readings(model: Path, shards: Sequence[Path], manifest: Manifest) -> list[Pair]:
    """With the model's own pattern, as it would ship.

    They are folded as the labels were, or a model from before a change of case would get all wrong.
    """
    used = manifest.params.get("convert", {})
    folds = used.get("label_case", "keep"), used.get("drop_spaces", False)
    reader = Reader(model)
    records = tracked(read_records(shards), "comparing", manifest.counts["test"])
    return [(r.text, clean_text(reader.read(r.pixels).text, *folds)) for r in records]
