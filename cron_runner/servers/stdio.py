"""JSON-RPC lines over a child's pipes.

The SDK's own transport starts the process itself, has no limit on a line, blocks on a server that
stops reading, and misses a death while a grandchild holds the pipe.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from typing import Self

import anyio
import mcp.types
from mcp.shared.message import SessionMessage

from cron_runner.processes.group import Process, exit_of
from cron_runner.tool_result import MAX_BYTES, TOO_LARGE


class Lines:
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

    async def send(self, item: SessionMessage, /) -> None:
        if self._writer.is_closing():
            raise anyio.BrokenResourceError
        line = item.message.model_dump_json(by_alias=True, exclude_unset=True)
        self._writer.write(line.encode() + b"\n")  # buffered, so it never waits

    async def receive(self) -> SessionMessage:
        while line := await self._next_line():
            if b'"jsonrpc"' in line and (message := _parse(line)):
                return SessionMessage(message)
        raise anyio.EndOfStream

    async def _next_line(self) -> bytes:
        try:
            return await self._reader.readline()
        except ValueError:
            self._on_lost(TOO_LARGE)
            return b""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage:
        try:
            return await self.receive()
        except anyio.EndOfStream:
            raise StopAsyncIteration from None

    async def aclose(self) -> None:
        """`stdio_streams` owns the pipes."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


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
            yield lines, lines
            tasks.cancel_scope.cancel()


def _parse(line: bytes) -> mcp.types.JSONRPCMessage | None:
    """Servers print banners and debug lines on stdout too."""
    parse = partial(mcp.types.jsonrpc_message_adapter.validate_json, by_name=False)
    with suppress(ValueError):
        return parse(line)
    with suppress(ValueError, RecursionError):  # a server that cuts text can halve an emoji
        message = json.loads(line.decode(errors="replace"))
        return parse(json.dumps(message, ensure_ascii=False).encode(errors="replace"))
    return None
