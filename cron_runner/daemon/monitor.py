"""Serves `/metrics` and `/healthz`, on threads of its own, so that no client holds up a job.

A connection gets one answer. Its size, its time and the number of connections are all bounded, and
requests that arrive during a scrape share it. The port may face a network, and uvicorn would wait
forever for the head of a request.
"""

import asyncio
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

from cron_runner.config.errors import ConfigError
from cron_runner.config.home import Home
from cron_runner.metrics import CONTENT_TYPE, metrics_text
from cron_runner.state.directory import StateDir
from cron_runner.store.engine import StoreError

MAX_REQUEST_BYTES = 8192
MAX_CONNECTIONS = 64
"""One more ends the oldest, so idle clients cannot keep a probe out."""
CONNECTION_SECONDS = 30

_Reply = tuple[HTTPStatus, bytes]


class Monitor:
    def __init__(
        self, home: Path, is_alive: Callable[[], bool], on_error: Callable[[str], None]
    ) -> None:
        self._home = home
        self._is_alive = is_alive
        self._on_error = on_error
        self._connections: list[asyncio.StreamWriter] = []
        self._scrape: asyncio.Task[_Reply] | None = None

    def start(self, listener: socket.socket) -> None:
        """Answer on a listening socket until the process ends."""
        threading.Thread(target=asyncio.run, args=[self._serve(listener)], daemon=True).start()

    async def _serve(self, listener: socket.socket) -> None:
        server = await asyncio.start_server(self._handle, sock=listener, limit=MAX_REQUEST_BYTES)
        await server.serve_forever()

    async def _handle(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connections.append(writer)
        if len(self._connections) > MAX_CONNECTIONS:
            self._connections.pop(0).transport.abort()
        try:
            with suppress(OSError, EOFError, asyncio.LimitOverrunError):  # a timeout is an OSError
                async with asyncio.timeout(CONNECTION_SECONDS):
                    writer.write(await self._respond(await reader.readuntil(b"\r\n\r\n")))
                    writer.close()
                    await writer.wait_closed()
        finally:
            writer.transport.abort()
            with suppress(ValueError):
                self._connections.remove(writer)

    async def _respond(self, request: bytes) -> bytes:
        method, _, rest = request.partition(b" ")
        path = rest.partition(b" ")[0].partition(b"?")[0]
        status, body = await self._reply(method, path)
        head = (
            f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: {CONTENT_TYPE}\r\n"
            f"Content-Length: {len(body)}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n"
        )
        return head.encode() + (b"" if method == b"HEAD" else body)

    async def _reply(self, method: bytes, path: bytes) -> _Reply:
        if method not in (b"GET", b"HEAD"):
            return HTTPStatus.METHOD_NOT_ALLOWED, b"use GET\n"
        if path == b"/metrics":
            if not self._scrape or self._scrape.done():
                self._scrape = asyncio.create_task(asyncio.to_thread(self._read_metrics))
            return await asyncio.shield(self._scrape)
        if path != b"/healthz":
            return HTTPStatus.NOT_FOUND, b"there are /metrics and /healthz\n"
        if self._is_alive():
            return HTTPStatus.OK, b"ok\n"
        return HTTPStatus.SERVICE_UNAVAILABLE, b"the daemon's loop is stuck\n"

    def _read_metrics(self) -> _Reply:
        """Read the files and the store afresh, so that nothing is shared with the daemon's loop."""
        home = None
        try:
            home = Home(self._home)
            with StateDir(home) as state:
                state.replay.catch_up()
                return HTTPStatus.OK, metrics_text(state)
        except (ConfigError, StoreError, OSError) as error:
            reason = home.variables.secrets.scrub(str(error)) if home else str(error)
            self._on_error(f"the metrics cannot be read: {reason}")
            return HTTPStatus.SERVICE_UNAVAILABLE, b"no metrics; the daemon's log says why\n"
