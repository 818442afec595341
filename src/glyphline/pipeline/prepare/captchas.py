"""Labelled images from the `captcha` package, repeatable from a seed."""

import random
import string
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import joblib
from pydantic import Field, field_validator

from glyphline.core.progress import progress
from glyphline.core.settings import Settings

_IMAGES_PER_TASK = 100
_NOT_IN_FILE_NAMES = set('/\\:*?"<>|.')


class CaptchaSettings(Settings):
    count: int = Field(30_000, ge=1)
    alphabet: str = Field(string.digits + string.ascii_uppercase, min_length=1)
    length: int = Field(4, ge=1, le=32)
    width: int = Field(128, ge=16, le=2048)
    height: int = Field(64, ge=16, le=512)
    seed: int = Field(0, ge=0)

    @field_validator("alphabet")
    @classmethod
    def _fits_a_file_name(cls, symbols: str) -> str:
        for symbol in symbols:
            if symbol in _NOT_IN_FILE_NAMES or symbol.isspace() or not symbol.isprintable():
                raise ValueError(f"{symbol!r} cannot be used, because labels go into file names")
        return symbols


def write_captchas(folder: Path, settings: CaptchaSettings) -> int:
    """Write `{text}_{number}.png` files on all cores, and return their number."""
    numbers = range(settings.count)
    tasks = [
        joblib.delayed(_render)(folder, numbers[start : start + _IMAGES_PER_TASK], settings)
        for start in numbers[::_IMAGES_PER_TASK]
    ]
    # Processes, never threads: each task swaps a global of the captcha package.
    pool = joblib.Parallel(min(joblib.cpu_count(), len(tasks)), "loky", return_as="generator")
    with progress("rendering", settings.count) as update:
        for done in pool(tasks):
            update(done)
    return settings.count


def _render(folder: Path, numbers: range, settings: CaptchaSettings) -> int:
    from captcha.image import ImageCaptcha

    painter = ImageCaptcha(settings.width, settings.height)
    rng = random.Random()
    # The package draws from `secrets`, which takes no seed, so it gets a seeded stand-in.
    seeded = SimpleNamespace(randbelow=rng.randrange, randbits=rng.getrandbits, choice=rng.choice)
    with patch("captcha.image.secrets", seeded):
        for number in numbers:
            rng.seed(f"{settings.seed}/{number}")  # for each image, whichever core draws it
            text = "".join(rng.choices(settings.alphabet, k=settings.length))
            painter.generate_image(text).save(folder / f"{text}_{number:06}.png", compress_level=1)
    return numbers.stop
