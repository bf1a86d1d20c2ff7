"""JSON-RPC lines over a child's pipes.

The SDK's own transport starts the process itself, has no limit on a line, blocks on a server that
stops reading, and misses a death while a grandchild holds the pipe.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from itertools import count
from typing import Any

import anyio
import anyio.abc
import msgspec
from mcp import types
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.shared.message import SessionMessage

from cron_runner.processes.group import Process, exit_of
from cron_runner.spend.json_values import as_json
from cron_runner.tool_result import MAX_BYTES, TOO_LARGE

_FIRST_OWN_ID = 1_000_000
"""The session counts its own requests from 0."""

_validate = types.jsonrpc_message_adapter.validate_python


class Lines(anyio.abc.ObjectReceiveStream[SessionMessage]):
    """Both of the streams that a `ClientSession` takes."""

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.WriteTransport,
        on_lost: Callable[[str], None],
    ) -> None:
        self._reader = reader
        self._writer = writer
        self._on_lost = on_lost
        self._ids = count(_FIRST_OWN_ID)
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._has_ended = False
        self._optional: set[anyio.CancelScope] = set()

    async def request(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        """Send a request past the session, whose layers take a quarter of a call's time.

        Return its result, or raise as the session would.
        """
        if self._has_ended or self._writer.is_closing():
            raise _closed()
        number = next(self._ids)
        self._waiting[number] = asyncio.get_running_loop().create_future()
        self._write({"id": number, "method": method, "params": params})
        try:
            reply = await self._waiting[number]
        except asyncio.CancelledError:
            self._write({"method": "notifications/cancelled", "params": {"requestId": number}})
            raise
        finally:
            del self._waiting[number]
        if reply is None:
            raise _closed()
        if isinstance(result := reply.get("result"), dict):
            return result
        error = types.ErrorData.model_validate(reply.get("error"))
        raise MCPError(error.code, error.message, error.data)

    @contextmanager
    def skipping_long_lines(self) -> Iterator[None]:
        """Let a line that is too long end this block, and not the connection."""
        with anyio.CancelScope() as scope:
            self._optional.add(scope)
            try:
                yield
            finally:
                self._optional.discard(scope)

    def end(self) -> None:
        """Fail the requests that are waiting, and any that follow."""
        self._has_ended = True
        for reply in self._waiting.values():
            if not reply.done():
                reply.set_result(None)

    async def send(self, item: SessionMessage, /) -> None:
        if self._writer.is_closing():
            raise anyio.BrokenResourceError
        line = item.message.model_dump_json(by_alias=True, exclude_unset=True)
        self._writer.write(line.encode() + b"\n")  # buffered, so it never waits

    async def receive(self) -> SessionMessage:
        while line := await self._next_line():
            message = _parse(line)
            if isinstance(message, dict) and not self._answers_us(message):
                with suppress(ValueError):
                    return SessionMessage(_validate(message, by_name=False))
        self.end()
        raise anyio.EndOfStream

    def _answers_us(self, message: dict[str, Any]) -> bool:
        number = message.get("id")
        if isinstance(number, str) and number.isdecimal() and len(number) < 20:
            number = int(number)  # some servers send it back as text
        if "method" in message or type(number) is not int or number < _FIRST_OWN_ID:
            return False
        if (reply := self._waiting.get(number)) and not reply.done():
            reply.set_result(message)
        return True

    def _write(self, message: dict[str, Any]) -> None:
        if not self._writer.is_closing():
            self._writer.write(msgspec.json.encode({"jsonrpc": "2.0", **message}) + b"\n")

    async def _next_line(self) -> bytes:
        is_too_long = False
        while True:
            try:
                line = await self._reader.readuntil()
                return b"\n" if is_too_long else line
            except asyncio.IncompleteReadError as end:
                return end.partial
            except asyncio.LimitOverrunError as overrun:
                if not (is_too_long or self._optional):
                    self._on_lost(TOO_LARGE)
                    return b""
                is_too_long = True
                for scope in self._optional:
                    scope.cancel()
                await self._reader.readexactly(overrun.consumed)

    async def aclose(self) -> None:
        """`stdio_streams` owns the pipes."""


@asynccontextmanager
async def stdio_streams(
    process: Process, on_lost: Callable[[str], None]
) -> AsyncIterator[tuple[Lines, Lines]]:
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(MAX_BYTES)
    protocol = asyncio.StreamReaderProtocol(reader)
    incoming, _ = await loop.connect_read_pipe(lambda: protocol, process.stdout)
    outgoing, _ = await loop.connect_write_pipe(asyncio.Protocol, process.stdin)

    async def end_with_the_process() -> None:
        await exit_of(process)
        await anyio.sleep(0.05)  # its stderr may still be in the pipe
        incoming.close()

    with closing(incoming), closing(outgoing):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(end_with_the_process)
            lines = Lines(reader, outgoing, on_lost)
            try:
                yield lines, lines
            finally:
                lines.end()
            tasks.cancel_scope.cancel()


def _parse(line: bytes) -> Any:
    """Return a line's message. Servers print banners and debug lines on stdout too."""
    return as_json(line, is_lenient=True) if b'"jsonrpc"' in line else None


def _closed() -> ConnectionClosedError:
    return ConnectionClosedError(code=types.CONNECTION_CLOSED, message="Connection closed")
