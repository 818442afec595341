"""A text and a random generator in, a photograph of the text out."""

import random
from collections.abc import Collection, Sequence
from pathlib import Path

from PIL import Image

from glyphline.render.camera import photograph
from glyphline.render.layout import STYLES, Style, lay_out, style_weights
from glyphline.render.typefaces import Typefaces


class Renderer:
    def __init__(self, fonts: Sequence[Path] = (), styles: Collection[Style] = STYLES) -> None:
        self.fonts, self._styles = Typefaces(fonts), styles

    def styles_for(self, text: str) -> dict[Style, float]:
        """Those of the renderer's that can show `text`, each with its weight."""
        weights = style_weights(text).items()
        return {style: weight for style, weight in weights if weight and style in self._styles}

    def draw(self, text: str, rng: random.Random, height: int, channels: int) -> Image.Image:
        """The fonts must have every symbol of `text`, and some style must be able to show it."""
        styles = self.styles_for(text)
        (style,) = rng.choices(list(styles), list(styles.values()))
        return photograph(lay_out(text, style, self.fonts, rng), len(text), height, channels, rng)
