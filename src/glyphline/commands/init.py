from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated

import typer

from glyphline.cli.params import SECTIONS, load_settings, parse_override
from glyphline.cli.shell import Overrides, stage


@stage
def init(
    source: Annotated[
        Path | None, typer.Option(help="Your labelled images. Without it, MNIST's digits.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Write dvc.yaml and params.yaml here, and set up git and DVC if need be."""
    from glyphline.commands.project.scaffold import init

    keys = {override: parse_override(override)[0] for override in overrides or []}
    sections = {}
    for name, home in SECTIONS.items():
        # A stray key goes to every section, the first of which refuses it.
        others = SECTIONS.keys() - {name}
        own = [override for override, key in keys.items() if key.partition(".")[0] not in others]
        sections[name] = load_settings(resolve_name(home), name, None, own)
    for step in init(Path.cwd(), source, sections):
        print(step)
    print("Next: `dvc repro`.")
