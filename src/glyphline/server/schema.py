"""What OpenAPI says of `/read`. Answers are not passed through it, which would cost time."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel, Field

from glyphline.images.boxes import Corners
from glyphline.reading.result import Reason


class Alternative(BaseModel):
    text: str
    confidence: float = Field(description="The chance that the text is right.")


class Character(Alternative):
    position: float = Field(description="From 0 at the image's left edge to 1 at its right.")


class Text(Alternative):
    fits: bool = Field(description="Whether any text could fit the pattern, length or words.")
    doubtful: bool = Field(description="Whether it should be checked, for the `reason`.")
    box: Corners | None = Field(
        description="Where it was found: x and y in pixels, clockwise from the text's top left."
    )
    reason: Reason | None
    characters: list[Character] | None = None
    alternatives: list[Alternative] | None = None


class Reading(Text):
    all: list[Text] | None = Field(None, description="Every text, the likeliest first.")


class Refusal(BaseModel):
    error: str


class NamedReading(Reading):
    name: str


class NamedRefusal(Refusal):
    name: str


class Readings(BaseModel):
    readings: list[NamedReading | NamedRefusal] = Field(description="In the order of the parts.")


_FILE = {"type": "string", "format": "binary"}
_FILES = {"type": "object", "properties": {"image": {"type": "array", "items": _FILE}}}
_CONTENT = {
    "application/octet-stream": {"schema": _FILE},
    "multipart/form-data": {"schema": _FILES},
}
_REFUSALS = {
    400: "The image, or the pattern, length or words, cannot be used.",
    401: "The token is missing or wrong.",
    408: "The upload was too slow.",
    413: "The request is too large.",
    422: "An option is unknown, or past its limit.",
    503: "Too many requests are waiting.",
}

BODY = {"requestBody": {"required": True, "content": _CONTENT}}
ANSWERS: dict[int | str, dict[str, Any]] = {
    200: {"model": Reading | Readings, "description": "A reading, or for multipart, several."},
    **{status: {"model": Refusal, "description": why} for status, why in _REFUSALS.items()},
}


def require_token(app: FastAPI) -> None:
    """Mark the routes that need the token in the description. They must exist already."""
    described = app.openapi()
    described["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for path, method in ("/read", "post"), ("/metrics", "get"):
        described["paths"][path][method]["security"] = [{"token": []}]
