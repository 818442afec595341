"""Putting one of the built-in data sets on disk."""

from pathlib import Path
from typing import Literal, Self

from pydantic import model_validator

from glyphline.outputs import whole_folder
from glyphline.raw.captchas import CaptchaSettings, write_captchas
from glyphline.raw.mnist import write_mnist, write_mnist_5k
from glyphline.raw.origin import Origin
from glyphline.settings import Settings

_FILES = ("*-idx[13]-ubyte", "*_" + "[0-9]" * 6 + "*.png")


class PrepareSettings(Settings):
    dataset: Literal["mnist-5k", "mnist", "captcha"] = "mnist-5k"
    source: str | None = None
    captcha: CaptchaSettings = CaptchaSettings()

    @model_validator(mode="after")
    def _source_is_used(self) -> Self:
        if self.source and self.dataset != "mnist":
            raise ValueError(
                "source goes with dataset=mnist only. For your own images, set convert.source"
            )
        return self


def prepare(out: Path, settings: PrepareSettings) -> Origin:
    with whole_folder(out, Origin.FILE, _FILES) as folder:
        match settings.dataset:
            case "mnist-5k":
                count = write_mnist_5k(folder)
            case "mnist":
                count = write_mnist(folder, settings.source)
            case "captcha":
                count = write_captchas(folder, settings.captcha)
        # Only what shapes the data: verified MNIST is the same from any source.
        shaping = {"dataset", "captcha"} if settings.dataset == "captcha" else {"dataset"}
        origin = Origin(count=count, params=settings.model_dump(include=shaping))
        origin.save(folder)
    return origin
