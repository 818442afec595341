from pathlib import Path
from typing import Annotated, Literal

import typer

from glyphline.cli.shell import OutFolder, stage


@stage
def dump(
    records: Annotated[Path, typer.Argument(help="The folder that convert wrote.")],
    to: Annotated[
        Literal["folder", "onehot", "leveldb", "lmdb", "minidb"],
        typer.Option(help="Images with a CSV file, one-hot records, or a Caffe2 database."),
    ],
    out: OutFolder = Path("dump"),
    split: Annotated[
        Literal["train", "val", "test"] | None, typer.Option(help="Write only this split.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="The most records of a split.")] = None,
    channel_first: Annotated[
        bool, typer.Option("--channel-first", help="Put a database's channels before its rows.")
    ] = False,
) -> None:
    """Write records in a format that other training code reads."""
    from glyphline.records.dump import dump

    dumped = dump(records, out, to, split, limit, channel_first)
    counts = ", ".join(f"{count:,} {name}" for name, count in dumped.counts.items())
    print(f"Wrote {counts} samples to {out}.")
    if to != "folder":
        print(f"The classes, in order: {dumped.alphabet}")
