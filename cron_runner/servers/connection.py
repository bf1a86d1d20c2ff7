"""One run's connection to one server. Once lost, it is not made again."""

import json
import math
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import anyio
from mcp import types
from mcp.client.session import ClientSession
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic import ValidationError

from cron_runner.config.schema.servers import Server
from cron_runner.network import NO_CONNECTION
from cron_runner.processes.group import Process, exit_of
from cron_runner.processes.hints import hint_for_call, hint_for_exit
from cron_runner.processes.output import Output
from cron_runner.redaction import Secrets
from cron_runner.result import first_cause
from cron_runner.servers.delivery import Delivery, tracking_delivery
from cron_runner.servers.launch import ServerError
from cron_runner.servers.remote import remote_streams
from cron_runner.servers.stdio import Lines, stdio_streams
from cron_runner.tool_result import ToolResult

MAX_TOOLS = 5000
_CLOSE_SECONDS = 2
_MAX_SEARCHED = 10_000
_CLIENT = types.Implementation(name="cron-runner", version="1")
# Codes for a reply that was lost or garbled, or for a timeout. Older Python SDKs send HTTP's 408.
_NO_VERDICT = (types.CONNECTION_CLOSED, types.PARSE_ERROR, types.REQUEST_TIMEOUT, 408, 504)


class Connection:
    def __init__(self, server: Server, process: Process | None, secrets: Secrets) -> None:
        self.server = server
        self.tools: dict[str, types.Tool] = {}
        """All that the server lists, before any filter."""
        self.settled = anyio.Event()
        """Set once the connection is open, or has failed."""
        self._process = process
        self._stderr = Output(process.stderr) if process else None
        self._secrets = secrets
        self._lines: Lines | None = None
        self._failure: str | None = None
        self._closing = anyio.Event()
        self._waiting: set[anyio.CancelScope] = set()

    @property
    def failure(self) -> str | None:
        """Why the server is known to be dead, with the end of its stderr."""
        reason = self._failure or self._exit
        stderr_tail = self._stderr.last_lines(self._secrets) if reason and self._stderr else ""
        if not (stderr_tail and self._process):
            return reason
        hint = hint_for_exit(self.server, stderr_tail, is_sandboxed=self._process.is_sandboxed)
        return "\n".join(filter(None, [f"{reason}. Its stderr ended:", stderr_tail, hint]))

    @property
    def _exit(self) -> str | None:
        code = self._process.poll() if self._process else None
        return None if code is None else f"it exited with code {code}"

    @property
    def offered(self) -> list[types.Tool]:
        return [tool for tool in self.tools.values() if self._is_offered(tool)]

    async def hold_open(self) -> None:
        """Open the session and wait for `close`. The SDK wants one task to do both."""
        limit = self.server.entry.connect_timeout
        try:
            with anyio.fail_after(limit) as scope:
                async with (
                    self._streams() as (read, write),
                    ClientSession(
                        read,
                        write,
                        client_info=_CLIENT,
                        middleware=[repair_replies],
                        validate_tool_results=False,  # a result is paid for, whatever its shape
                    ) as self._session,
                ):
                    await self._handshake()
                    await self._list_tools()
                    # The stateless protocol has fields in each request that the session adds.
                    if (
                        self._process
                        and self._session.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS
                    ):
                        self._lines = read
                    scope.deadline = math.inf
                    self.settled.set()
                    await self._closing.wait()
                    scope.deadline = anyio.current_time() + _CLOSE_SECONDS
        except TimeoutError:
            self._lose(f"it did not answer within connect_timeout ({limit:g} s)")
        except Exception as error:
            await self._note_loss(error)
        finally:
            self.settled.set()

    def close(self) -> None:
        self._closing.set()

    async def call(self, tool: str, arguments: Mapping[str, Any]) -> ToolResult:
        """Send a call once, on the session: the SDK's `Client.call_tool` may repeat it."""
        limit = self.server.entry.timeout
        with anyio.move_on_after(limit) as scope, tracking_delivery() as delivery:
            self._waiting.add(scope)
            try:
                result = await self._call_tool(tool, dict(arguments))
            except Exception as error:
                return await self._answer_to(error, delivery)
            finally:
                self._waiting.discard(scope)
            if isinstance(result, types.InputRequiredResult):
                return ToolResult.saying(
                    "error", "The tool asked a question, and nobody can answer."
                )
            if result.is_error:
                return self._with_hint(
                    ToolResult("error", result.content, result.structured_content)
                )
            return ToolResult("ok", result.content, result.structured_content)
        late = f"no answer came within {limit:g} s"
        return delivery.answer(self._secrets) or ToolResult.unknown(self.failure or late)

    async def _call_tool(
        self, tool: str, arguments: dict[str, Any]
    ) -> types.CallToolResult | types.InputRequiredResult:
        if not self._lines:
            return await self._session.call_tool(tool, arguments, allow_input_required=True)
        result = await self._lines.request("tools/call", {"name": tool, "arguments": arguments})
        if result.get("resultType") == "input_required":
            return types.InputRequiredResult.model_validate(result, by_name=False)
        return types.CallToolResult.model_validate(_repair_result(result), by_name=False)

    async def _answer_to(self, error: Exception, delivery: Delivery) -> ToolResult:
        """Tell a call that never ran from one that failed, and from one that may have run."""
        is_expired = isinstance(error, SessionNotFoundError)
        is_unreachable = isinstance(error.__cause__, NO_CONNECTION)
        if (
            is_expired
            or is_unreachable
            or (self._process and isinstance(error, ConnectionClosedError))
        ):
            with anyio.CancelScope(shield=True):
                await self._note_loss(error)
            # With a reply begun, it is the rest of that reply which could not be fetched.
            if (is_expired or is_unreachable) and not delivery.was_accepted:
                return ToolResult.not_run(self.failure or "")
            return ToolResult.unknown(self.failure or "")
        if answer := delivery.answer(self._secrets):
            return answer
        if isinstance(error, MCPError) and error.code not in _NO_VERDICT:
            return self._with_hint(ToolResult.saying("error", f"The call failed: {error}"))
        return ToolResult.unknown(_describe(error))

    def _with_hint(self, failure: ToolResult) -> ToolResult:
        if not self._process:
            return failure
        message = "\n".join(failure.texts)[:_MAX_SEARCHED]
        hint = hint_for_call(self.server, message, is_sandboxed=self._process.is_sandboxed)
        if not hint:
            return failure
        return replace(failure, blocks=[*failure.blocks, types.TextContent(type="text", text=hint)])

    def _streams(self) -> AbstractAsyncContextManager[Any]:
        if self._process:
            return stdio_streams(self._process, self._lose)
        return remote_streams(self.server, self._lose, self._secrets)

    async def _handshake(self) -> None:
        """Agree on a protocol. `auto` tries the old one first: the new probe hangs some servers."""
        protocol = self.server.entry.protocol
        first, second = self._session.initialize, self._session.discover
        if protocol == "stateless":
            first, second = second, first  # type: ignore[assignment]
        try:
            await first()
        except MCPError as error:
            if protocol == "legacy" or isinstance(error, ConnectionClosedError):
                raise
            try:
                await second()
            except MCPError:
                raise error from None

    async def _list_tools(self) -> None:
        cursor = None
        for _ in range(MAX_TOOLS):
            page = await self._session.list_tools(
                params=types.PaginatedRequestParams(cursor=cursor)
            )
            self.tools |= {tool.name: tool for tool in page.tools}
            if len(self.tools) > MAX_TOOLS:
                break
            if not page.next_cursor or page.next_cursor == cursor:
                return
            cursor = page.next_cursor
        raise ServerError(f"it lists over {MAX_TOOLS:,} tools or pages")

    def _is_offered(self, tool: types.Tool) -> bool:
        if tool.execution and tool.execution.task_support == "required":
            return False  # a plain call to it always fails
        wanted = self.server.entry.tools
        if not wanted:
            return True
        patterns = wanted.exclude if wanted.include is None else wanted.include
        is_listed = any(tool.name == each or fnmatchcase(tool.name, each) for each in patterns)
        return is_listed != (wanted.include is None)

    async def _note_loss(self, error: BaseException) -> None:
        error = first_cause(error)
        if self._process and isinstance(error, ConnectionClosedError):
            with anyio.move_on_after(0.5):  # its exit code and stderr are on their way
                await exit_of(self._process)
            self._failure = self._failure or self._exit
        self._lose(_describe(error))

    def _lose(self, reason: str) -> None:
        self._failure = self._failure or reason
        for scope in self._waiting:
            scope.cancel()


def _describe(error: BaseException) -> str:
    if isinstance(error, ConnectionClosedError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, ValidationError):  # whose own text quotes half of the input
        return f"its reply is not valid MCP ({error.errors()[0]['msg']})"
    return str(error) or type(error).__name__


_CONTENT_TYPES = ("text", "image", "audio", "resource", "resource_link")


async def repair_replies(
    message: Any, send: Callable[[Any], Awaitable[dict[str, Any]]]
) -> dict[str, Any]:
    """Repair the small faults in a reply for which the SDK would drop all of it."""
    result = await send(message)
    if message.method == "tools/list":
        for tool in result.get("tools") or ():
            tool["inputSchema"] = {**(tool.get("inputSchema") or {}), "type": "object"}
            tool.pop("outputSchema", None)  # results are not checked against it
    elif message.method == "tools/call" and result.get("resultType") in (None, "complete"):
        return _repair_result(result)
    return result


def _repair_result(result: dict[str, Any]) -> dict[str, Any]:
    return result | {"content": [_known(block) for block in result.get("content") or ()]}


def _known(block: Any) -> Any:
    if isinstance(block, dict) and block.get("type") in _CONTENT_TYPES:
        return block
    return {"type": "text", "text": json.dumps(block)}
