"""The HTTP server, on a thread of its own."""

from __future__ import annotations

import hmac
import json
import logging
import os
import re
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import trio
from hypercorn.config import Config, Sockets
from hypercorn.trio.run import worker_serve
from hypercorn.utils import wrap_app
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gatorpy.arrays.table import Array
from gatorpy.errors import GatorpyError, UsageError
from gatorpy.symbols.binaries import Places
from gatorpy.viewer.address import Address, listen
from gatorpy.viewer.api import Api
from gatorpy.viewer.parameters import Parameters
from gatorpy.viewer.session import Options, ViewerSession

_PAGE = Path(__file__).with_name("page")
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_LONGEST_REQUEST = 128 << 10
_LOOK_S = 0.05
_HOLE = secrets.token_hex(16)  # so that no name can pass for one
# Padded, since JSON allows spaces. The last is for -1.
_SPELT = np.array([b"%3d," % number for number in (*range(1000), -1)])
# Any port, since `ssh -L` may bring it from another. Other names are how DNS rebinding gets in.
_HOST = re.compile(rb"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self';"
    b" img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY),
    (b"referrer-policy", b"no-referrer"),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]
_REFUSAL = "Forbidden. Open the whole URL that gatorpy view printed.\n"


class Guard:
    """The application behind it sees paths without the token."""

    def __init__(self, app: ASGIApp, token: str, visited: threading.Event) -> None:
        self._app, self._token, self._visited = app, token, visited

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})  # which is answered with 403
        token, slash, rest = scope["path"][1:].partition("/")
        hosts = [value for name, value in scope["headers"] if name == b"host"]
        app = self._app
        has_token = hmac.compare_digest(token.encode(errors="replace"), self._token.encode())
        if not (has_token and len(hosts) == 1 and _HOST.fullmatch(hosts[0])):
            app = PlainTextResponse(_REFUSAL, 403)
        elif not slash:
            app = RedirectResponse(f"/{self._token}/")
        else:
            self._visited.set()
        return await app({**scope, "path": f"/{rest}"}, receive, send_guarded)


def encode(value: object) -> bytes:
    """Encodes JSON in ASCII, which can carry any name. Arrays are of whole numbers from -1 up."""
    arrays: list[bytes] = []

    def set_aside(numbers: Array) -> str:
        if numbers.max() < 1000:
            arrays.append(b"[%s]" % _SPELT[numbers].tobytes()[:-1])
        else:
            arrays.append(str(numbers.tolist()).encode())
        return _HOLE

    text = json.dumps(value, separators=(",", ":"), allow_nan=False, default=set_aside)
    parts = text.encode().split(f'"{_HOLE}"'.encode())
    return b"".join(part + array for part, array in zip(parts, [*arrays, b""], strict=True))


class Server:
    def __init__(self, address: Address, session: ViewerSession) -> None:
        self.visited = threading.Event()
        self._address, self._api = address, Api(session)
        self._files = {
            path.relative_to(_PAGE).as_posix(): path
            for path in _PAGE.rglob("*")
            if path.suffix in _TYPES
        }
        self._is_ending = False
        self._thread = threading.Thread(target=trio.run, args=(self._serve,), daemon=True)
        self._thread.start()

    def end(self) -> None:
        self._is_ending = True
        self._thread.join()

    async def _serve(self) -> None:
        async def ending() -> None:
            while not self._is_ending:  # noqa: ASYNC110 (it is set by another thread)
                await trio.sleep(_LOOK_S)

        app = Starlette(
            routes=[Route("/api/{name}", self._answer), Route("/{name:path}", self._file)]
        )
        app.router.redirect_slashes = False
        config = Config()
        config.errorlog = logging.getLogger(__name__)
        config.graceful_timeout, config.include_server_header = 0, False
        config.h11_max_incomplete_size = _LONGEST_REQUEST
        guarded = wrap_app(Guard(app, self._address.token, self.visited), 0, "asgi")  # type: ignore[arg-type]
        sockets = Sockets([], [self._address.listener], [])
        with self._address.listener:
            await worker_serve(guarded, config, sockets=sockets, shutdown_trigger=ending)

    def _answer(self, request: Request) -> Response:
        """Starlette runs it on a thread, so a slow request holds up no other."""
        if not (route := self._api.routes.get(request.path_params["name"])):
            return _json({"error": "there is no such route."}, 404)
        try:
            return _json(route(Parameters(request.query_params.multi_items())))
        except GatorpyError as error:
            status = 400 if isinstance(error, UsageError) else 409
            return _json({"error": " ".join((error.cause, *error.fixes))}, status)

    def _file(self, request: Request) -> Response:
        if not (path := self._files.get(request.path_params["name"] or "index.html")):
            return _json({"error": "there is no such file."}, 404)
        return Response(path.read_bytes(), media_type=_TYPES[path.suffix])


@contextmanager
def running(
    path: str, source_dir: str | os.PathLike[str] = "", options: Options | None = None
) -> Iterator[str]:
    """Serves a capture from this process, and gives the URL."""
    address = listen(0)
    server = Server(
        address,
        ViewerSession(
            path, options or Options(Places(), [os.fspath(source_dir)] if source_dir else [])
        ),
    )
    try:
        yield address.url
    finally:
        server.end()


def _json(value: object, status: int = 200) -> Response:
    return Response(encode(value), status, media_type="application/json")
