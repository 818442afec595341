"""Pages that hold everything that they show."""

import base64
import io

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image


def templates(package: str) -> Environment:
    """Those in the package's `templates` folder. Whatever they are given is escaped."""
    return Environment(
        loader=PackageLoader(package),
        undefined=StrictUndefined,
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def png_url(image: Image.Image) -> str:
    image.save(file := io.BytesIO(), "PNG", icc_profile=None)
    return data_url(file.getvalue(), "png")


def jpeg_url(image: Image.Image) -> str:
    image.save(file := io.BytesIO(), "JPEG", quality=85)
    return data_url(file.getvalue(), "jpeg")
