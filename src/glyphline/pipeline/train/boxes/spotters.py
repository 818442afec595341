"""The models that look for a label's text: pretrained ones, and those of one round."""

from pathlib import Path

import onnx
from PIL import Image

from glyphline.core.progress import quiet
from glyphline.core.starts import start_kind
from glyphline.ctc.alphabet import Alphabet
from glyphline.ctc.topology import Scores
from glyphline.images.decoding import in_mode, to_pixels
from glyphline.images.preprocessing import PLAIN, Preprocessing
from glyphline.model.base import LOCATOR_FILE, Base, load_weights
from glyphline.model.exporting import locator_as_onnx, reader_as_onnx, stored_as_onnx
from glyphline.model.imported import image_shape
from glyphline.model.network import build_base_network
from glyphline.model.recogniser import Recogniser
from glyphline.model.recogniser_files import find_recogniser
from glyphline.model.shapes import BASE_HEIGHT, RECOGNISER_FRAME_WIDTH
from glyphline.model.trained import TrainedModel
from glyphline.pipeline.train.fit import fit
from glyphline.pipeline.train.locator.model import LocatorModel
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.pipeline.train.starts import load_earlier
from glyphline.pipeline.train.training import load_and_plan, locator_training
from glyphline.reading.locator import Locator
from glyphline.reading.onnx_model import load_locator, runner_of
from glyphline.reading.spotting import ANY_TEXT, LineReader, Spotter
from glyphline.records.manifest import Manifest

_READER_STEPS = 200
_RECOGNISER_TRIES = 6  # it takes ten times as long over a line as the base does
_WIDTH_MULTIPLE = 8  # so that frames end where the image does


def pretrained(manifest: Manifest, start_from: Path | None) -> list[Spotter]:
    """The base, and then the start if that is another reader. Each has the built-in locator."""
    graph = locator_as_onnx(LocatorModel(load_weights(LOCATOR_FILE)).network())
    locator, base = load_locator(graph.SerializeToString(), ANY_TEXT), Base.load()
    network = build_base_network(BASE_HEIGHT, 1, len(base.alphabet) + 1)
    network.set_weights(base.weights)
    spotters = [Spotter(locator, _reader_of(reader_as_onnx(network), base.alphabet))]
    if start_from and start_kind(start_from) == "recogniser":
        recogniser, alphabet = Recogniser(find_recogniser(start_from)), Alphabet(manifest.alphabet)
        alphabet = Alphabet(recogniser.known(alphabet))
        masked = recogniser.masked(alphabet, 3, RECOGNISER_FRAME_WIDTH)
        spotters.append(Spotter(locator, _reader_of(masked, alphabet.symbols), _RECOGNISER_TRIES))
    elif start_from and start_kind(start_from) == "earlier":
        earlier = load_earlier(folder := start_from.expanduser(), manifest.height, None)
        reader = _reader_of(stored_as_onnx(earlier, folder).graph, earlier.info.alphabet)
        tries = [_RECOGNISER_TRIES] * earlier.is_recogniser
        spotters.append(Spotter(locator, reader, *tries))
    return spotters


def trained(records: Path, manifest: Manifest, settings: TrainSettings) -> tuple[Spotter, Locator]:
    """Briefly, and outside any run. The reader starts from an earlier model, or from the base.

    PP-OCR would take too long, tuned or not.
    """
    start = settings.start_from
    if (
        not start
        or start_kind(start) != "earlier"
        or TrainedModel.load(start.expanduser()).is_recogniser
    ):
        start = Path("builtin")
    own = TrainSettings(
        **settings.model_dump(include={"seed", "device", "batch_size", "locator_steps"}),
        start_from=start,
        steps=min(settings.steps or _READER_STEPS, _READER_STEPS),
        ignore_longer_outputs_than_inputs=True,
        both_ways_up=False,
        last_fit=False,
        validations=1,
        restarts=0,
    )
    with quiet():
        training = load_and_plan(records, own, manifest)
    locating = locator_training(records, training)
    assert locating
    with training.hardware.short_errors():
        locator = locating.run_briefly()
        batches = training.batches._replace(validation=None)
        fitted = fit(training.model, batches, training.plan, training.hardware, title="reader")
    graph, alphabet = training.start.to_onnx(fitted.network), training.start.manifest.alphabet
    reader = _reader_of(graph, alphabet, manifest.preprocessing)
    return Spotter(locator, reader), locator


def _reader_of(
    graph: onnx.ModelProto, alphabet: str, preprocessing: Preprocessing = PLAIN
) -> LineReader:
    log_probs, (height, channels) = runner_of(graph.SerializeToString()), image_shape(graph)

    def of_any_image(image: Image.Image) -> Scores:
        line = preprocessing.as_line(in_mode(image, channels))
        multiples = max(2, round(line.width * height / line.height / _WIDTH_MULTIPLE))
        size = multiples * _WIDTH_MULTIPLE, height
        return log_probs(to_pixels(line.resize(size, Image.Resampling.BILINEAR)))

    return LineReader(Alphabet(alphabet), of_any_image)
