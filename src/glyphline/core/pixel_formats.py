"""From any image that Pillow opens to an upright, opaque one of 8 bits."""

from collections.abc import Iterator

import numpy as np
from PIL import ExifTags, Image, ImageStat

BIT_DEPTH = "glyphline.bit_depth"  # in the `info` of an image that had more than 8

_DEPTHS = 1, 8, 10, 12, 16  # 1 also stands for floats from 0 to 1
_WHITE_IS_ZERO = 0
_STRIP_PIXELS = 2**20
_Transpose = Image.Transpose
_UPRIGHT = {
    2: _Transpose.FLIP_LEFT_RIGHT,
    3: _Transpose.ROTATE_180,
    4: _Transpose.FLIP_TOP_BOTTOM,
    5: _Transpose.TRANSPOSE,
    6: _Transpose.ROTATE_270,
    7: _Transpose.TRANSVERSE,
    8: _Transpose.ROTATE_90,
}


def plain(image: Image.Image, bit_depth: int | None) -> Image.Image:
    """Grey or RGB. A deeper image is taken to use `bit_depth` bits, or more if it must."""
    image.load()  # which also turns a TIFF
    turn = _turn(image)
    if image.mode.startswith("I") or image.mode == "F":
        image = _to_8_bits(image, bit_depth)
    elif image.has_transparency_data:
        image = _flattened(image)
    elif image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    if turn is None:
        return image
    image = image.transpose(turn)
    image.info = {key: value for key, value in image.info.items() if key == BIT_DEPTH}
    return image


def _turn(image: Image.Image) -> Image.Transpose | None:
    """Pillow's `exif_transpose` also writes the EXIF data back, and fails on any odd entry."""
    if not image.info and image.format in (None, "PNG"):  # there is nowhere for it to be
        return None
    if image.format == "JPEG" and not {"exif", "xmp"} & image.info.keys():
        return None
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # its parser fails in many ways, none of which harms the pixels
        return None


def _to_8_bits(image: Image.Image, least_depth: int | None) -> Image.Image:
    # Pillow's own conversion clips at 255, which turns a 16-bit picture white.
    # Cameras also store 10 or 12 bits in 16, which the full scale would turn black.
    values = np.nan_to_num(np.array(image, dtype=np.float32), copy=False)
    brightest = np.quantile(values, 0.999, method="higher")  # and no hot pixel
    depth = max(least_depth or 1, next((d for d in _DEPTHS if brightest < 2**d - 0.5), 16))
    values *= 255 / (2**depth - 1)
    grey = values.round(out=values).clip(0, 255, out=values).astype(np.uint8)
    # Pillow heeds this tag only up to 8 bits.
    tags = getattr(image, "tag_v2", {})
    inverted = tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO
    result = Image.fromarray(255 - grey if inverted else grey)
    result.info[BIT_DEPTH] = depth
    return result


def _flattened(image: Image.Image) -> Image.Image:
    """Lay the image on white, as a viewer would, or on black if white would hide the text."""
    alphas = {strip.getchannel("A").getextrema() for _, strip in _strips(image)}
    colour = None
    if alphas not in ({(255, 255)}, {(0, 0)}):  # an unused channel is all 0
        colour = "black" if _spread(image, "white") < _spread(image, "black") / 5 else "white"
    flat = Image.new("RGB", image.size)
    for top, strip in _strips(image):
        flat.paste(_laid_on(colour, strip) if colour else strip.convert("RGB"), (0, top))
    return flat


def _spread(image: Image.Image, colour: str) -> float:
    counts = [_laid_on(colour, strip).convert("L").histogram() for _, strip in _strips(image)]
    return ImageStat.Stat(np.sum(counts, 0).tolist()).stddev[0]


def _laid_on(colour: str, rgba: Image.Image) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", rgba.size, colour), rgba).convert("RGB")


def _strips(image: Image.Image) -> Iterator[tuple[int, Image.Image]]:
    """RGBA, each with its top row. Whole copies of a large image would take gigabytes."""
    rows = max(1, _STRIP_PIXELS // image.width)
    for top in range(0, image.height, rows):
        yield top, image.crop((0, top, image.width, min(top + rows, image.height))).convert("RGBA")
