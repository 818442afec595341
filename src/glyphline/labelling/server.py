"""The routes of the labelling page."""

import hmac
import io
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from fastapi import Body, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import FileResponse, JSONResponse, RedirectResponse
from starlette.routing import Route

from glyphline.core.labels import MAX_LENGTH, clean_text
from glyphline.images.boxes import Box, Corners, as_corners, lengthened, part_of
from glyphline.images.decoding import BadImageError
from glyphline.labelling.job import Answer, ChangedElsewhereError, Item, Job
from glyphline.labelling.suggesting import HIGH_CONFIDENCE
from glyphline.web.app import check_token, is_token, new_app

_MAX_SIDE = 4096
_MAX_PNG_PIXELS = 500_000  # a larger image takes too long as a PNG
_MAX_GRID_IMAGES = 24
_MAX_GRID_CANDIDATES = 100  # images that are read to fill one grid

_Turns = Annotated[int, Query(ge=0, le=3, description="Quarter turns, clockwise.")]
_Box = Annotated[str, Query(max_length=200, description="The x and y of four corners.")]


class Tokens:
    """A page that was left open outlasts a restart, so its token comes from a stored secret."""

    def __init__(self, job_id: str, folder: Path) -> None:
        self.persistent = hmac.new(_secret(folder), job_id.encode(), "sha256").hexdigest()[:40]
        # Every user of the machine can read the address on a browser's command line.
        self.single_use: str | None = secrets.token_hex(20)


def labelling_app(job: Job, tokens: Tokens) -> FastAPI:
    def allowed(request: Request, page: str | None = None, token: str = "") -> None:
        if page not in (None, job.id):
            raise HTTPException(
                409, "This page was opened for another folder or file. Open the new address."
            )
        advice = "Open the address that `glyphline label` printed, including its token."
        check_token(request, tokens.persistent, advice, in_address=token)

    pages = Path(__file__).with_name("static")
    app = new_app(pages, 10**6, openapi_url=None, dependencies=[Depends(allowed)])

    async def first_visit(request: Request) -> Response:
        if not is_token(request.query_params.get("token", ""), tokens.single_use):
            return FileResponse(pages / "index.html")
        tokens.single_use = None
        return RedirectResponse(f"/?token={tokens.persistent}", 303)

    app.router.routes.insert(0, Route("/", first_visit))

    def known(name: str) -> str:
        """No path is ever made from a name that the job does not list."""
        if name not in job:
            raise HTTPException(404, "There is no such image in this folder.")
        return name

    def suggested(name: str, turns: int = 0, box: str = "") -> Item:
        try:
            suggestion = job.suggestion(name, turns, _corners(box))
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
        """Confident suggestions for a grid. The next starts after `last`, None at the end."""
        items, last = [], None
        for item in job.waiting(after, _MAX_GRID_CANDIDATES):
            guess, last = suggested(item["name"]), item["name"]
            is_confident = guess["confidence"] >= HIGH_CONFIDENCE and not job.hints.about(
                guess["text"]
            )
            if is_confident and job.may_confirm_in_bulk(last):
                items.append(item | {"suggestion": guess["text"], "found": guess["box"]})
            if len(items) == _MAX_GRID_IMAGES:
                break
        return {"items": items, "last": last}

    @app.get("/api/suggestion")
    def suggestion(name: str, turns: _Turns = 0, box: _Box = "") -> Item:
        return suggested(known(name), turns, box)

    @app.get("/api/hints")
    def hints(text: Annotated[str, Query(max_length=MAX_LENGTH)] = "") -> list[str]:
        return job.hints.about(clean_text(text, "keep", False))

    @app.get("/api/image")
    def image(
        name: str,
        turns: _Turns = 0,
        box: _Box = "",
        side: Annotated[int, Query(ge=16, le=_MAX_SIDE)] = _MAX_SIDE,
    ) -> Response:
        """Decoded here, so that the page shows what `convert` will see, TIFF and EXIF included."""
        picture = job.image(known(name))
        if corners := _corners(box):  # with some of its surroundings, to see what it cuts off
            around = lengthened(part_of(np.array(corners), 0, -0.15, 1, 1.15), 0.3)
            inside = Box.of(around).lies_in(picture.size)
            picture = Box.of(around if inside else corners).as_listed().cut_from(picture)
        picture.thumbnail((side, side))
        picture = picture.rotate(-90 * turns, expand=True)
        picture.info = {}
        kind = "png" if picture.width * picture.height <= _MAX_PNG_PIXELS else "jpeg"
        picture.save(file := io.BytesIO(), kind, compress_level=1, quality=92)
        return Response(file.getvalue(), media_type=f"image/{kind}")

    @app.post("/api/labels")
    def save(
        answers: Annotated[list[Answer], Body(min_length=1, max_length=_MAX_GRID_IMAGES)],
    ) -> Response:
        for answer in answers:
            known(answer.name)
        try:
            return JSONResponse({"items": job.save(answers)} | job.progress())
        except ChangedElsewhereError as error:
            return JSONResponse({"error": str(error), "item": error.item} | job.progress(), 409)

    @app.post("/api/undone")
    def settle(restore: bool) -> dict[str, Any]:
        job.settle(restore)
        return job.progress()

    return app


def _corners(box: str) -> Corners | None:
    points = np.array(Box.typed(box).points) if box else None
    if points is not None and not (len(points) == 4 and np.isfinite(points).all()):
        raise HTTPException(422, "A box is the x and y of four corners.")
    return None if points is None else as_corners(points)


def _secret(folder: Path) -> bytes:
    """Only this user may read it. Where it cannot be kept, it lasts as long as the command."""
    file, fresh = folder / "label-secret", secrets.token_bytes(32)
    with suppress(OSError):
        if not (file.is_file() and file.stat().st_size):
            folder.mkdir(parents=True, exist_ok=True)
            file.touch(mode=0o600)
            file.write_bytes(fresh)
        return file.read_bytes()
    return fresh
