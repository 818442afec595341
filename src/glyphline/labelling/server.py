"""The routes of the labelling page."""

import io
from pathlib import Path
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, HTTPException, Query, Response
from fastapi.responses import JSONResponse

from glyphline.core.images import BadImageError
from glyphline.core.labels import MAX_LENGTH, clean_text
from glyphline.labelling.job import Answer, ChangedElsewhereError, Item, Job
from glyphline.labelling.suggesting import SURE
from glyphline.web.app import new_app

_LARGEST = 2000, 2000
_GRID, _LOOKED_AT = 24, 100  # images, for one grid

_Turns = Annotated[int, Query(ge=0, le=3, description="Quarter turns, clockwise.")]


def labelling_app(job: Job) -> FastAPI:
    def same_job(page: str | None = None) -> None:
        if page not in (None, job.id):
            raise HTTPException(409, "This page was opened for another folder or file. Reload it.")

    pages = Path(__file__).with_name("static")
    app = new_app(pages, 10**6, openapi_url=None, dependencies=[Depends(same_job)])

    def known(name: str) -> str:
        """No path is ever made from a name that the job does not list."""
        if name not in job:
            raise HTTPException(404, "There is no such image in this folder.")
        return name

    def suggested(name: str, turns: int = 0) -> Item:
        try:
            suggestion = job.suggestion(name, turns)
        except BadImageError as error:
            return {"text": "", "confidence": 0, "unsure": [], "problem": error.reason}
        return suggestion._asdict()

    @app.get("/api/state")
    def state() -> dict[str, Any]:
        return job.state()

    @app.get("/api/waiting")
    def waiting(after: str = "", count: Annotated[int, Query(ge=1, le=10)] = 4) -> dict[str, Any]:
        return {"items": job.waiting(after, count)} | job.progress()

    @app.get("/api/sure")
    def sure(after: str = "") -> dict[str, Any]:
        """`last` is where the next grid starts, and None at the end."""
        items, last = [], None
        for item in job.waiting(after, _LOOKED_AT):
            guess, last = suggested(item["name"]), item["name"]
            if guess["confidence"] >= SURE and not job.hints.about(guess["text"]):
                items.append(item | {"suggestion": guess["text"]})
            if len(items) == _GRID:
                break
        return {"items": items, "last": last}

    @app.get("/api/suggestion")
    def suggestion(name: str, turns: _Turns = 0) -> Item:
        return suggested(known(name), turns)

    @app.get("/api/hints")
    def hints(text: Annotated[str, Query(max_length=MAX_LENGTH)] = "") -> list[str]:
        return job.hints.about(clean_text(text, "keep", False))

    @app.get("/api/image")
    def image(name: str, turns: _Turns = 0) -> Response:
        """Decoded here, so that the page shows what `convert` will see, TIFF and EXIF included."""
        picture = job.image(known(name))
        picture.thumbnail(_LARGEST)
        picture = picture.rotate(-90 * turns, expand=True)
        picture.info = {}
        picture.save(file := io.BytesIO(), "PNG", compress_level=1)
        return Response(file.getvalue(), media_type="image/png")

    @app.post("/api/labels")
    def save(answers: Annotated[list[Answer], Body(min_length=1, max_length=_GRID)]) -> Response:
        for answer in answers:
            known(answer.name)
        try:
            return JSONResponse({"items": job.save(answers)} | job.progress())
        except ChangedElsewhereError as error:
            return JSONResponse({"error": str(error), "item": error.item} | job.progress(), 409)

    return app
