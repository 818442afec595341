"""The speed of reading and serving, and the other targets: `python benchmarks/shipping.py DATA`.

The model is the default one from a set's whole pool, and it reads that set's `test.csv`, from the
files' bytes. --ppocr adds that recogniser to the race, and `ddddocr` joins it if it is installed.
"""

import base64
import io
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import in_browser
import load
import numpy as np
import typer
from photos import Data, Row, Work, print_table, rows_of, train_and_export
from PIL import Image
from playwright.sync_api import sync_playwright

import glyphline
from glyphline.core.starts import RECOGNISER_HEIGHT
from glyphline.images.decoding import Pixels, decode, preprocess
from glyphline.model.recogniser import Recogniser
from glyphline.model.recogniser_files import find_recogniser
from glyphline.pipeline.export.litert import LiteRtModel
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.reading.onnx_model import OnnxModel, runner_of

Read = Callable[[bytes], str]
Table = Iterator[list[str]]

MODEL, BIN = Path("model.onnx"), Path(sys.executable).parent
_ROUNDS, _PREDICTED, _WORDS = 5, 10_000, 100_000


def run(*arguments: object, cores: int | None = None) -> None:
    limit = cores and partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[:cores])
    line = [str(each) for each in (BIN / "glyphline", *arguments)]
    subprocess.run(line, check=True, capture_output=True, preexec_fn=limit or None)


def exported(out: str, *options: str) -> Path:
    if not Path(out).exists():
        run("export", "keras", "--records", "records", "--out", out, *options)
    return Path(out)


def text_of(model: Path | OnnxModel) -> Read:
    reader = glyphline.Reader(model)
    return lambda content: reader.read(content).text


def raced(readers: dict[str, Read], files: Sequence[bytes]) -> dict[str, tuple[list[str], float]]:
    """Each one's texts, and its median milliseconds over rounds in which they take turns."""
    texts, times = dict[str, list[str]](), dict[str, list[float]]()
    for name in [*readers] * _ROUNDS:
        started = time.perf_counter()
        texts[name] = list(map(readers[name], files))
        times.setdefault(name, []).append(1000 * (time.perf_counter() - started) / len(files))
    return {name: (texts[name], statistics.median(times[name])) for name in readers}


def same(ours: Sequence[str], theirs: Sequence[str]) -> str:
    return f"{statistics.fmean(a == b for a, b in zip(ours, theirs, strict=True)):.1%}"


def speed(test: list[Row], ppocr: Path | None, others: Mapping[str, Path] | None = None) -> Table:
    """`others` are the folders of more models to race, by their titles."""
    model = OnnxModel(MODEL)

    def bare(run: Callable[[Pixels], object], content: bytes) -> str:
        image = Image.open(io.BytesIO(content)).convert("L" if model.info.channels == 1 else "RGB")
        size = round(image.width * model.info.height / image.height), model.info.height
        run(np.atleast_3d(np.asarray(image.resize(size, Image.Resampling.BILINEAR))))
        return ""

    readers: dict[str, Read] = {
        "`Reader.read`": text_of(MODEL),
        "With `export.int8=false`": text_of(exported("float.onnx", "-S", "export.int8=false")),
        "With `export.multi_view=false`": text_of(exported("once.onnx", "--no-multi-view")),
        "With `export.multi_view=true`": text_of(exported("views.onnx", "--multi-view")),
        "A bare Pillow decode and run of the file": partial(bare, runner_of(model.content)),
        "The same with its int8 copy": partial(bare, model.log_probs),
    }
    readers |= {title: text_of(folder / MODEL) for title, folder in (others or {}).items()}
    if ppocr:
        theirs = Recogniser(find_recogniser(ppocr))
        readers["PP-OCR as it comes"] = lambda file: theirs.read(
            preprocess(decode(file), RECOGNISER_HEIGHT, 3)
        )
    with suppress(ImportError):
        import ddddocr

        readers["ddddocr"] = ddddocr.DdddOcr(show_ad=False).classification
    results = raced(readers, [row.image.read_bytes() for row in test])
    yield from (["", "ms", "Times `Reader.read`'s", "Right"], ["---"] * 4)
    for name, (texts, ms) in results.items():
        right = same(texts, [row.text for row in test]) if any(texts) else ""
        yield [name, f"{ms:.2f}", f"{ms / results['`Reader.read`'][1]:.2f}", right]


def many(test: list[Row]) -> Path:
    (folder := Path("many")).mkdir(exist_ok=True)
    for number in range(_PREDICTED):
        image = test[number % len(test)].image
        (folder / f"{number}{image.suffix}").write_bytes(image.read_bytes())
    return folder


def cores(test: list[Row]) -> Table:
    folder = many(test)
    seconds = {1: list[float](), 2: list[float]()}
    for count in [*seconds] * 3:
        started = time.perf_counter()
        run("predict", MODEL, folder, cores=count)
        seconds[count].append(time.perf_counter() - started)
    one, two = map(statistics.median, seconds.values())
    yield from (["`predict`", "One core", "Two", "Ratio"], ["---"] * 4)
    yield [f"{_PREDICTED:,} files", f"{one:.1f} s", f"{two:.1f} s", f"{one / two:.2f}"]


def serving(test: list[Row]) -> Table:
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{Path('mlflow.db').resolve()}"
    os.environ["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    run("evaluate", MODEL, "--records", "records")
    run("register", MODEL, "-S", "register.min_accuracy=0", "--out", "registered.json")
    address = f"models:/glyphline/{json.loads(Path('registered.json').read_text())['version']}"
    files = [row.image.read_bytes() for row in test]
    rows = ({"dataframe_records": [{"image": base64.b64encode(file).decode()}]} for file in files)
    bodies = [json.dumps(row).encode() for row in rows]
    mlflow = ["mlflow", "models", "serve", "-m", address, "--env-manager", "local"]
    loads = {
        "`glyphline serve`": load.measure(
            ["glyphline", "serve", str(MODEL)], "/read", "image/jpeg", files
        ),
        "`mlflow models serve`": load.measure(mlflow, "/invocations", "application/json", bodies),
    }
    folder, started = many(test), time.perf_counter()
    run("predict", MODEL, folder, cores=load.server_cores())
    predicted = _PREDICTED / (time.perf_counter() - started)
    yield from (["", "Start", "Images a second", "Against `predict`", "Memory"], ["---"] * 5)
    yield ["`glyphline predict`", "", f"{predicted:.0f}", "", ""]
    for name, (start, rate, megabytes) in loads.items():
        yield [
            name,
            f"{start:.1f} s",
            f"{rate:.0f}",
            f"{rate / predicted:.0%}",
            f"{megabytes:.0f} MB",
        ]


def targets(test: list[Row]) -> Table:
    files, labels = [row.image.read_bytes() for row in test], [row.text for row in test]
    paths = {
        "ONNX": exported("float.onnx", "-S", "export.int8=false"),
        "int8": exported("int8.onnx", "--target", "int8"),
        "LiteRT": exported("model.tflite", "--target", "litert"),
        "Browser": exported("browser", "--target", "browser") / MODEL,
    }
    readers = {name: text_of(paths[name]) for name in ("ONNX", "int8")}
    results = raced(readers | {"LiteRT": text_of(LiteRtModel(MODEL, paths["LiteRT"]))}, files)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=in_browser.CHROMIUM).new_page()
        with in_browser.opened(page, paths["Browser"].parent):
            readings, ms = in_browser.read_all(page, files)
    results["Browser"] = [reading["text"] for reading in readings], ms
    yield from (["", "File", "ms", "Right", "As ONNX reads"], ["---"] * 5)
    for name, (texts, ms) in results.items():
        size = f"{paths[name].stat().st_size / 1e6:.2f} MB"
        yield [name, size, f"{ms:.2f}", same(texts, labels), same(texts, results["ONNX"][0])]


def words(test: list[Row]) -> Table:
    model, rng = OnnxModel(MODEL), random.Random(0)
    files, symbols = [row.image.read_bytes() for row in test[:50]], model.info.alphabet
    yield [f"{_WORDS:,} words", "Loading", "Its peak memory", "ms, listed", "ms, not listed"]
    yield ["---"] * 5
    for title, of, length in ("12 digits", "0123456789", 12), ("24 symbols", symbols, 24):
        listed = ["".join(rng.choices(of, k=length)) for _ in range(_WORDS)]
        started = time.perf_counter()
        without = glyphline.Reader(model, words=listed)
        seconds = time.perf_counter() - started
        tracemalloc.start()
        within = glyphline.Reader(model, words=[*listed, *(row.text for row in test)])
        peak, _ = tracemalloc.get_traced_memory()[1], tracemalloc.stop()  # type: ignore[func-returns-value]
        times = []
        for reader in within, without:
            started = time.perf_counter()
            for file in files:
                reader.read(file)
            times.append(f"{1000 * (time.perf_counter() - started) / len(files):.1f}")
        yield [title, f"{seconds:.2f} s", f"{peak / 1e6:.0f} MB", *times]


def main(
    data: Data,
    work: Work = None,
    name: Annotated[str, typer.Option("--set")] = "plates_cn",
    ppocr: Annotated[Path | None, typer.Option(resolve_path=True, help="A recogniser.")] = None,
    only: Annotated[list[str] | None, typer.Option(help="A part to measure; repeatable.")] = None,
    scratch: Annotated[bool, typer.Option(help="The smaller network.")] = False,
) -> None:
    parts: dict[str, Callable[[list[Row]], Table]] = {"speed": partial(speed, ppocr=ppocr)}
    parts |= {"cores": cores, "serving": serving, "targets": targets, "words": words}
    start = Path("scratch") if scratch else None
    with tempfile.TemporaryDirectory() as temporary:
        work = work or Path(temporary)
        (folder := work / f"{name}-{start or 'shipped'}").mkdir(parents=True, exist_ok=True)
        with chdir(folder):
            if not MODEL.exists():
                glyphline.convert(rows_of(data, work, name, "pool.csv"), "records")
                train_and_export(Path(), TrainSettings(start_from=start))
            for part in only or parts:
                print_table([*parts[part](rows_of(data, work, name, "test.csv")), []])


if __name__ == "__main__":
    typer.run(main)
