"""Right-to-left text, two rows and turned crops: `python benchmarks/directions.py`.

Each set is rendered, and goes through `convert`, `train` and `export` with no settings. The model
then reads new images. The first row has the plates' texts in one level line, to compare with.
"""

import random
import statistics
import string
import tempfile
from collections.abc import Callable
from contextlib import chdir
from functools import cache
from pathlib import Path
from typing import Annotated

import typer
from PIL import Image

import glyphline
from glyphline.core.labels import reordered
from glyphline.pipeline.export.export import export
from glyphline.pipeline.export.settings import ExportSettings
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.pipeline.train.train import train
from glyphline.render.layout import Layout, lay_out
from glyphline.render.renderer import photograph
from glyphline.render.typefaces import CAP, Typefaces

Row = tuple[Image.Image, str]

_HEBREW = [chr(point) for point in range(0x5D0, 0x5EB) if chr(point) not in "ךםןףץ"]
_LETTERS = sorted(set(string.ascii_uppercase) - set("IOQ"))
_TESTS = 300

_fonts = cache(Typefaces)


def _plate(rng: random.Random) -> tuple[str, str]:
    upper = rng.choices(_LETTERS, k=2) + rng.choices(string.digits, k=rng.randint(1, 2))
    return "".join(upper), "".join(rng.choices(string.digits, k=4))


def _line(text: str, rng: random.Random) -> Image.Image:
    return photograph(lay_out(text, "printed", _fonts(), rng), len(text), 32, 3, rng)


def one_line(rng: random.Random) -> Row:
    return _line(text := "".join(_plate(rng)), rng), text


def hebrew(rng: random.Random) -> Row:
    text = "".join(rng.choices(_HEBREW, k=rng.randint(3, 6)))
    text += str(rng.randrange(10, 100)) if rng.random() < 0.3 else ""
    return _line(reordered(text), rng), text


def two_rows(rng: random.Random) -> Row:
    texts, seed = _plate(rng), rng.random()  # one font for both
    laid = [lay_out(text, "printed", _fonts(), random.Random(seed)) for text in texts]
    rows = [row.ink.crop(row.text_box) for row in laid]
    width, top, gap = max(row.width for row in rows), 2 * CAP, round(CAP * rng.uniform(0.15, 0.4))
    ink = Image.new("L", (width + 4 * CAP, 8 * CAP))
    for row in rows:
        ink.paste(row, ((ink.width - row.width) // 2, top))
        top += row.height + gap
    both = Layout(ink, (2 * CAP, 2 * CAP, 2 * CAP + width, top - gap), None, "printed")
    return photograph(both, 4, 64, 3, rng), "".join(texts)


def turned(rng: random.Random) -> Row:
    image, text = one_line(rng)
    return image.rotate(rng.choices([0, 90, 270], [6, 1, 1])[0], expand=True), text


SETS: dict[str, Callable[[random.Random], Row]] = {
    "One line": one_line,
    "Hebrew, some with numbers": hebrew,
    "Two rows": two_rows,
    "A quarter turned, either way": turned,
}


def accuracy(draw: Callable[[random.Random], Row], count: int) -> float:
    rows = [draw(random.Random(number)) for number in range(count + _TESTS)]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        records, keras, model = Path("records"), Path("keras"), Path("model.onnx")
        glyphline.convert(rows[:count], records)
        train(records, keras, TrainSettings(must_learn=False))
        export(keras, records, model, ExportSettings())
        reader = glyphline.Reader(model)
        return statistics.fmean(reader.read(image).text == text for image, text in rows[count:])


def main(
    count: Annotated[int, typer.Option(min=50, help="Labelled images.")] = 1000,
    only: Annotated[str, typer.Option(help="The start of one row's title.")] = "",
) -> None:
    print("| Set | Accuracy |\n|---|---|")
    for title, draw in SETS.items():
        if title.startswith(only):
            print(f"| {title} | {accuracy(draw, count):.1%} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
