import secrets
import sys
from ipaddress import ip_address
from typing import Annotated

import typer

from glyphline.cli.shell import AnyModel, Length, MinConfidence, MultiView, Pattern, Words, command
from glyphline.core.errors import GlyphlineError


@command
def serve(
    model: AnyModel,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    host: Annotated[str, typer.Option(help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
    token: Annotated[
        str | None, typer.Option(envvar="GLYPHLINE_TOKEN", help="Ask each client for it.")
    ] = None,
    max_mb: Annotated[int, typer.Option(min=1, help="The largest request, in MB.")] = 64,
    max_waiting: Annotated[
        int, typer.Option(min=1, help="Requests at once, past which more are refused.")
    ] = 128,
    pattern: Pattern = None,
    length: Length = None,
    words: Words = None,
    min_confidence: MinConfidence = 0.0,
    multi_view: MultiView = None,
    no_token: Annotated[
        bool, typer.Option("--no-token", help="Let other machines in without a token.")
    ] = False,
) -> None:
    """Read images over HTTP: POST an image file to /read."""
    from glyphline.reading.inputs import read_words
    from glyphline.reading.onnx_model import load_model
    from glyphline.reading.options import Readers
    from glyphline.server.app import reading_app
    from glyphline.web.listening import listen, run_until_stopped

    if token is not None and not (
        token.isascii() and token.isprintable() and token.split() == [token]
    ):
        raise GlyphlineError("The token must be ASCII without spaces, and not empty.")
    if token and no_token:
        raise GlyphlineError("Give either a token, as in GLYPHLINE_TOKEN, or --no-token.")
    readers = Readers(
        load_model(model),
        pattern=pattern,
        length=length,
        words=read_words(words) if words else None,
        min_confidence=min_confidence,
        multi_view=multi_view,
    )
    listener, address = listen(host, port)
    with listener:
        public = not ip_address(listener.getsockname()[0]).is_loopback
        made = secrets.token_urlsafe(24) if public and not (token or no_token) else None
        token = token or made
        app = reading_app(readers, token, max_mb * 10**6, max_waiting, public or bool(token))
        page = f"{address}/?token={made} " if made else f"{address}, "
        print(f"Open {page}or POST an image to {address}/read. Ctrl-C stops.")
        if made:
            print(f"Programs send the header `Authorization: Bearer {made}`.")
            print("To keep one token across restarts, set GLYPHLINE_TOKEN.")
        sys.stdout.flush()
        run_until_stopped(app, listener)
