"""The `prepare` section of the parameters."""

from typing import Literal, Self

from pydantic import model_validator

from glyphline.core.settings import Settings
from glyphline.pipeline.prepare.captchas import CaptchaSettings
from glyphline.pipeline.prepare.rendered import RenderedSettings


class PrepareSettings(Settings):
    dataset: Literal["mnist-5k", "mnist", "captcha", "rendered"] = "mnist-5k"
    source: str | None = None
    captcha: CaptchaSettings = CaptchaSettings()
    rendered: RenderedSettings = RenderedSettings()

    @model_validator(mode="after")
    def _source_is_used(self) -> Self:
        if self.source and self.dataset != "mnist":
            raise ValueError(
                "source goes with dataset=mnist only. For your own images, set convert.source"
            )
        return self
