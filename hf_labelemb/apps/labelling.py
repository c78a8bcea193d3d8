"""The labelling page's server. It answers only on loopback, and only to its own page."""

import socket
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import APIRouter, Body, Depends, FastAPI, Header, HTTPException, Request, Response
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from hf_labelemb.curation.labelling import Labelling
from hf_labelemb.models.errors import InputError

HOST = "127.0.0.1"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}


def _refuse_other_sites(x_labelemb: Annotated[str | None, Header()] = None) -> None:
    """A browser lets another site's page add a header only with our consent, which we never give."""
    if x_labelemb is None:
        raise HTTPException(403, "Only the labelling page may ask this.")


def build_app(labelling: Labelling) -> FastAPI:
    """The page and its calls. They are coroutines, so they run one at a time, in the thread of the file's lock."""
    api = APIRouter(prefix="/api", dependencies=[Depends(_refuse_other_sites)])

    @api.get("/state")
    async def state() -> dict[str, Any]:
        return labelling.state()

    @api.post("/answer")
    async def answer(
        text: Annotated[str, Body()], labels: Annotated[list[str] | None, Body()] = None
    ) -> dict[str, Any]:
        labelling.answer(text, labels)
        return labelling.state()

    @api.post("/undo")
    async def undo() -> dict[str, Any]:
        labelling.undo()
        return labelling.state()

    app = FastAPI(openapi_url=None)
    app.include_router(api)
    app.mount("/", StaticFiles(directory=Path(__file__).parent / "labelling_page", html=True))
    app.add_exception_handler(InputError, lambda _, error: JSONResponse({"detail": str(error)}, 409))
    # Another site could otherwise point its own name at this machine, and so count as our page.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"])

    @app.middleware("http")
    async def add_headers(request: Request, respond: Callable[[Request], Awaitable[Response]]) -> Response:
        response = await respond(request)
        response.headers.update(_HEADERS)
        return response

    return app


def listen(port: int) -> socket.socket:
    """Take a port on loopback; 0 takes any free one."""
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        raise InputError(f"Cannot listen on port {port}: {error.strerror}. Choose another with --port.") from error


def serve(labelling: Labelling, listener: socket.socket) -> None:
    """Serve the page until Ctrl-C."""
    uvicorn.Server(uvicorn.Config(build_app(labelling), log_level="warning")).run([listener])
