"""Flask behind an asynchronous server, such that no slow or vanished client keeps a thread."""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from itertools import takewhile
from typing import Any

from a2wsgi import WSGIMiddleware
from flask import Flask

PATIENCE_S = 120
_THREADS = 12
_READ_AHEAD_BYTES = 2**20  # all that a request without a token may send
_GONE = {"type": "http.disconnect"}


class Bridge:
    def __init__(self, app: Flask) -> None:
        self._app = app
        self._threads: Any = WSGIMiddleware(self._answer, workers=_THREADS)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        client = scope["client_state"] = _Client(receive, send)
        await client.read_ahead()
        if client.is_gone:
            return
        watching = asyncio.create_task(client.watch())
        try:
            await self._threads(scope, client.receive, client.send)
        finally:
            watching.cancel()

    def _answer(self, environ: Any, start_response: Any) -> Iterator[bytes]:
        # Or Flask would take a body that comes in chunks for an empty one.
        if "chunked" in environ.get("HTTP_TRANSFER_ENCODING", "").lower():
            environ["wsgi.input_terminated"] = True
        client = environ["asgi.scope"]["client_state"]
        pieces: Any = self._app(environ, start_response)
        with closing(pieces):  # a cancelled export would else run to its end
            yield from takewhile(lambda _piece: not client.is_gone, pieces)


class _Client:
    def __init__(self, receive: Any, send: Any) -> None:
        self._receive, self._send = receive, send
        self._ahead: deque[Any] = deque()
        self._has_sent_all = asyncio.Event()
        self.is_gone = False

    async def read_ahead(self) -> None:
        size = 0
        while size <= _READ_AHEAD_BYTES and not self._has_sent_all.is_set():
            self._ahead.append(await self._next())
            size += len(self._ahead[-1].get("body", b""))

    async def receive(self) -> Any:
        return self._ahead.popleft() if self._ahead else await self._next()

    async def watch(self) -> None:
        await self._has_sent_all.wait()
        await self._receive()
        self.is_gone = True

    async def send(self, message: Any) -> None:
        try:
            if not self.is_gone:
                async with asyncio.timeout(PATIENCE_S):
                    await self._send(message)
        except TimeoutError:
            self.is_gone = True

    async def _next(self) -> Any:
        try:
            async with asyncio.timeout(PATIENCE_S):
                message = await self._receive()
        except TimeoutError:
            message = _GONE
        self.is_gone |= message == _GONE
        if not message.get("more_body"):
            self._has_sent_all.set()
        return message
