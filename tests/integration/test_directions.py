"""Right-to-left text, two rows and turned crops, from images to the reader."""

import numpy as np
import pytest
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont
from support import codes, read_json, refused, render, stacked, succeeds

import glyphline
from glyphline.images.decoding import to_pixels
from glyphline.model.base import Base, BaseReader
from glyphline.model.network import build_base_network

LETTERS = "\u05d0\u05d1\u05d2\u05dc\u05e9"


def trained(images, texts):
    glyphline.convert(list(zip(images, texts, strict=True)), "records")
    succeeds(
        "train records --out keras -S train.steps=120 -S train.batch_size=12 -S train.validations=1"
    )
    succeeds("export keras --records records --out model.onnx -S export.check_images=8")
    return glyphline.Reader("model.onnx")


def share_read(reader, images, texts):
    return np.mean(
        [r.text == text for r, text in zip(reader.read_many(images), texts, strict=True)]
    )


def hebrew(text):
    """Three letters from the right, then two digits from the left."""
    font = ImageFont.truetype(font_manager.findfont("DejaVu Sans"), 24)
    image = Image.new("L", (112, 32), 235)
    for at, symbol in enumerate(text[3:] + text[2::-1]):
        ImageDraw.Draw(image).text((6 + 20 * at, 1), symbol, 20, font)
    return image


@pytest.mark.slow
@pytest.mark.usefixtures("empty_store")
def test_right_to_left_text_is_read_in_reading_order():
    texts = list(map(str.__add__, codes(120, LETTERS, 3), codes(120, "0123456789", 2, seed=1)))
    reader = trained(map(hebrew, texts[:90]), texts[:90])
    assert share_read(reader, map(hebrew, texts[90:]), texts[90:]) >= 0.9

    image = hebrew(text := LETTERS[:3] + "47")
    characters = reader.read(image).characters
    assert "".join(character.text for character in characters) == text
    assert np.argsort([character.position for character in characters]).tolist() == [3, 4, 2, 1, 0]
    for known in {"pattern": f"[{LETTERS}]{{3}}[0-9]+"}, {"words": [text, text[::-1]]}:
        assert glyphline.Reader("model.onnx", **known).read(image).text == text
    succeeds("evaluate model.onnx --records records --out report")
    assert read_json("report/metrics.json")["accuracy"] > 0.8


@pytest.mark.slow
@pytest.mark.usefixtures("empty_store")
def test_two_rows_and_crops_turned_either_way_are_read_and_so_is_a_box():
    def drawn(n, text):
        if n % 2:
            return stacked(render(text[:3], n), render(text[3:], n))
        return render(text, n).rotate((0, 90, 0, 270)[n // 2 % 4], expand=True)

    texts = codes(120, length=6)
    images = [drawn(n, text) for n, text in enumerate(texts)]
    reader = trained(images[:80], texts[:80])
    assert share_read(reader, images[80:], texts[80:]) >= 0.9

    photograph = Image.new("L", (300, 200), 90)
    photograph.paste(images[80], (50, 70))
    photograph.save("photo.png")
    assert reader.read(photograph, (50, 70, 182, 102)) == reader.read(images[80])
    for box in "50,70,182,102", "'50,70 182,70 182,102 50,102'":
        assert f"\t{texts[80]}\t" in succeeds(f"predict model.onnx photo.png --box {box}").stdout
    assert "four numbers" in refused("predict model.onnx photo.png --box 1,2,x")
    with pytest.raises(glyphline.GlyphlineError, match="outside the image"):
        reader.read(photograph, (400, 0, 500, 30))


@pytest.mark.parametrize("width", [61, 112])
def test_the_base_gives_the_same_in_numpy_as_in_keras(width):
    base = Base.load()
    network = build_base_network(32, 1, len(base.alphabet) + 1)
    network.set_weights(base.weights)
    pixels = to_pixels(render("Ab3-x").resize((width, 32)))
    logits = network(pixels[None]).numpy()[0]
    expected = logits - np.logaddexp.reduce(logits, 1, keepdims=True)
    np.testing.assert_allclose(BaseReader(base).log_probs(pixels[..., 0]), expected, atol=1e-2)
