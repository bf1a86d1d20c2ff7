"""MCP over this process's own stdin and stdout, and questions to the client's user."""

import asyncio
from contextlib import suppress
from itertools import count
from typing import IO, Any

import anyio
import msgspec

from cron_runner.endpoints.mcp import KEEP_ALIVE_SECONDS, McpEndpoint, Message, progress
from cron_runner.result import StopRun
from cron_runner.spend.calls import ANSWER_SECONDS, Approval
from cron_runner.spend.json_values import as_json, look_up
from cron_runner.tool_result import MAX_BYTES, TOO_LARGE

_FORM = {
    "type": "object",
    "properties": {
        "for_this_run": {
            "type": "boolean",
            "title": "Trust this tool for the rest of the run",
            "default": False,
        }
    },
}


class StdioClient:
    """The program at the other end of the pipes. Its user can approve calls."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming = incoming
        self._outgoing = outgoing
        self._endpoint: McpEndpoint | None = None
        self._writing = anyio.Lock()
        self._question_ids = count(1)
        self._answers: dict[str, asyncio.Future[Any]] = {}

    async def serve(self, endpoint: McpEndpoint) -> None:
        """Answer the client until it closes stdin, and the calls that are paid for have ended."""
        self._endpoint = endpoint
        self._reading = anyio.CancelScope()
        async with anyio.create_task_group() as tasks:
            announcing = anyio.CancelScope()
            tasks.start_soon(self._announce_changes, endpoint, announcing)
            with self._reading:
                while line := await self._read_line():
                    if len(line) > MAX_BYTES:
                        endpoint.close(StopRun("failed", f"the client failed: {TOO_LARGE}"))
                        break
                    if line.strip():
                        tasks.start_soon(self._handle, endpoint, as_json(line))
            announcing.cancel()
            endpoint.close()

    async def ask(self, question: str) -> Approval:
        """Ask the client's user, by elicitation. A client that cannot ask has said no."""
        endpoint = self._endpoint
        if not endpoint or look_up(endpoint.client_capabilities, "elicitation") is None:
            return "no"
        key, result = f"question-{next(self._question_ids)}", None
        answer = self._answers[key] = asyncio.get_running_loop().create_future()
        request = {"jsonrpc": "2.0", "id": key, "method": "elicitation/create"}
        try:
            await self._write(request | {"params": {"message": question, "requestedSchema": _FORM}})
            with anyio.move_on_after(ANSWER_SECONDS):
                result = await answer
        finally:
            self._answers.pop(key, None)
        if look_up(result, "action") != "accept":
            return "no"
        return "run" if look_up(result, "content.for_this_run") is True else "once"

    async def _handle(self, endpoint: McpEndpoint, message: Any) -> None:
        if isinstance(message, dict) and "method" not in message:
            key = message.get("id")
            answer = self._answers.get(key) if isinstance(key, str) else None
            if answer and not answer.done():
                answer.set_result(message.get("result"))
            return
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._keep_alive, message)
            reply = await endpoint.handle(message)
            tasks.cancel_scope.cancel()
        if news := endpoint.news_for():
            await self._write(news)
        if reply:
            await self._write(reply)
        if endpoint.gateway.error:
            self._reading.cancel()

    async def _announce_changes(self, endpoint: McpEndpoint, scope: anyio.CancelScope) -> None:
        with scope:
            while True:
                while news := endpoint.news_for():
                    await self._write(news)
                await endpoint.gateway.tools_changed()

    async def _keep_alive(self, request: Any) -> None:
        for number in count(1):
            await anyio.sleep(KEEP_ALIVE_SECONDS)
            if note := progress(request, number):
                await self._write(note)

    async def _read_line(self) -> bytes:
        # On threads, because the pipes may be files or terminals, which cannot be polled.
        read = self._incoming.readline
        return await anyio.to_thread.run_sync(read, MAX_BYTES + 1, abandon_on_cancel=True)

    async def _write(self, message: Message) -> None:
        def write() -> None:
            with suppress(OSError):  # the client has gone, which the reader will find
                self._outgoing.write(msgspec.json.encode(message) + b"\n")
                self._outgoing.flush()

        async with self._writing:
            await anyio.to_thread.run_sync(write, abandon_on_cancel=True)
