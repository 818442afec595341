"""Putting one of the built-in data sets on disk."""

import logging
from pathlib import Path

from glyphline.files.outputs import atomic_directory
from glyphline.pipeline.prepare.captchas import write_captchas
from glyphline.pipeline.prepare.mnist import write_mnist, write_mnist_5k
from glyphline.pipeline.prepare.rendered import write_rendered
from glyphline.pipeline.prepare.settings import PrepareSettings
from glyphline.sources.source import PreparedData

log = logging.getLogger(__name__)


def prepare(out: Path, settings: PrepareSettings) -> PreparedData:
    for name in sorted({"captcha", "rendered"} - {settings.dataset}):
        if getattr(settings, name) != getattr(PrepareSettings(), name):
            log.warning("prepare.%s has no effect without prepare.dataset=%s.", name, name)
    inputs = [Path(settings.source)] if settings.source else []
    inputs += [fonts] if (fonts := settings.rendered.fonts) else []
    with atomic_directory(out, PreparedData.own_files, inputs) as folder:
        match settings.dataset:
            case "mnist-5k":
                count = write_mnist_5k(folder)
            case "mnist":
                count = write_mnist(folder, settings.source)
            case "captcha":
                count = write_captchas(folder, settings.captcha)
            case "rendered":
                count = write_rendered(folder, settings.rendered)
        # Only what shapes the data: verified MNIST is the same from any source.
        params = settings.model_dump(mode="json", include={"dataset", settings.dataset})
        if fonts and "rendered" in params:  # and the same wherever the fonts lie
            params["rendered"]["fonts"] = fonts.name
        origin = PreparedData(count=count, params=params)
        origin.save(folder)
    return origin
