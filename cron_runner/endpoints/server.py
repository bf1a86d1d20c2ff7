"""The HTTP server behind both endpoints: on loopback, for one run, and only with its token."""

import asyncio
import hmac
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, cast

import anyio
import msgspec
import uvicorn
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

MAX_CONNECTIONS = 256
MAX_HEAD_BYTES = 2**16
MAX_BODY_BYTES = 32 * 2**20
BODY_SECONDS = 60

_ON_DISCONNECT = "cron_runner.on_disconnect"

Handler = Callable[[Request, bytes, Send], Awaitable[Response | None]]
"""Takes a request with its body. It returns the response, unless it has sent one itself."""


def error_response(status: int, kind: str, message: str) -> Response:
    """Make an error in a form that the clients of all three model APIs read, and do not retry."""
    document = {"type": "error", "error": {"type": kind, "code": kind, "message": message}}
    headers = {"x-should-retry": "false"}
    return Response(msgspec.json.encode(document), status, headers, "application/json")


def on_disconnect(request: Request, callback: Callable[[], None]) -> None:
    """Have `callback` called as soon as the client leaves. No task is needed to watch for that."""
    request.scope[_ON_DISCONNECT] = callback


@asynccontextmanager
async def serving(
    token: str, handle: Handler, on_error: Callable[[Exception], None]
) -> AsyncIterator[str]:
    """Serve for the length of the block, and yield the URL.

    Requests that are under way may finish after the block, unless it is cancelled.
    """

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if response := await _respond(Request(scope, receive), send, token, handle):
                await response(scope, receive, send)
        except Exception as error:
            on_error(error)

    config = uvicorn.Config(
        app,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        timeout_keep_alive=86400,  # or a request could race with the closing of its connection
    )
    state = ServerState()
    server = await asyncio.get_running_loop().create_server(
        lambda: _Protocol(config, state, {}), "127.0.0.1", 0, backlog=MAX_CONNECTIONS
    )
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        _disconnect(server, state)
        if state.tasks:
            await asyncio.wait(state.tasks)
    finally:
        _disconnect(server, state)
        for task in state.tasks:
            task.cancel()
        with anyio.CancelScope(shield=True):  # each still logs how its call ended
            await asyncio.gather(*state.tasks, return_exceptions=True)


async def _respond(request: Request, send: Send, token: str, handle: Handler) -> Response | None:
    bearer = request.headers.get("authorization", "").partition(" ")[2].strip()
    given = bearer, request.headers.get("x-api-key", "")
    if not any(hmac.compare_digest(each.encode(), token.encode()) for each in given):
        return error_response(401, "authentication_error", "Send this run's CRON_RUNNER_TOKEN.")
    chunks, size = [], 0
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                chunks.append(chunk)
                if (size := size + len(chunk)) > MAX_BODY_BYTES:
                    message = f"The body is over {MAX_BODY_BYTES // 2**20} MiB."
                    return error_response(413, "request_too_large", message)
    except (TimeoutError, ClientDisconnect):
        return error_response(408, "timeout_error", f"The body took over {BODY_SECONDS} s.")
    return await handle(request, b"".join(chunks), send)


def _disconnect(server: asyncio.Server, state: ServerState) -> None:
    server.close()
    for connection in list(state.connections):
        connection.transport.abort()


class _BatchedWrites:
    """A transport that sends all that is written in one turn of the loop with one system call."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._parts: list[bytes] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._parts:
            asyncio.get_running_loop().call_soon(self.flush)
        self._parts.append(data)

    def flush(self) -> None:
        if self._parts and not self._transport.is_closing():
            self._transport.write(b"".join(self._parts))
        self._parts.clear()

    def close(self) -> None:
        self.flush()
        self._transport.close()


class _Protocol(HttpToolsProtocol):
    """Adds the limits that uvicorn lacks: on connections, and on the size of a request's head."""

    _head_bytes: int | None = 0
    """None while a body is read."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._batch = _BatchedWrites(transport)
        self.transport = cast(asyncio.Transport, self._batch)
        if len(self.connections) > MAX_CONNECTIONS:
            transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self.cycle and (callback := self.cycle.scope.get(_ON_DISCONNECT)):
            callback()  # type: ignore[operator]

    def data_received(self, data: bytes | memoryview) -> None:
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes and self._head_bytes > MAX_HEAD_BYTES:
            self.transport.abort()

    def on_response_complete(self) -> None:
        self._batch.flush()
        super().on_response_complete()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()
