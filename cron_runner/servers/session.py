"""One MCP session, from its handshake to its end. It sends each request once."""

import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from itertools import count
from typing import Any

import anyio
import anyio.abc
import httpx2
from mcp import types
from mcp.client.session import ClientSession
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from cron_runner.config.schema.servers import Server
from cron_runner.processes.group import Process, exit_of
from cron_runner.redaction import Secrets
from cron_runner.result import first_cause
from cron_runner.servers.launch import ServerError
from cron_runner.servers.links import Contents
from cron_runner.servers.listing import MAX_TOOLS, ListedTool, Listing
from cron_runner.servers.notifications import Watched, subscribe
from cron_runner.servers.remote import remote_streams
from cron_runner.servers.replies import describe, repair_result
from cron_runner.servers.stdio import Lines, stdio_streams

_CLOSE_SECONDS = 2
_CLIENT = types.Implementation(name="cron-runner", version="1")


class Session:
    def __init__(
        self,
        server: Server,
        process: Process | None,
        secrets: Secrets,
        on_tools_changed: Callable[[], None],
    ) -> None:
        self.listing = Listing()
        """The tools as they were when the session opened."""
        self.instructions = ""
        self.has_resources = False
        self.settled = anyio.Event()
        """Set once the session is open, or has failed."""
        self.failure: str | None = None
        self.error: BaseException | None = None
        self.refusal: httpx2.Response | None = None
        """The response to the last message, if it had an error status."""
        self.is_spent = False
        """It takes no more requests, though some may still be under way."""
        self._server = server
        self._process = process
        self._secrets = secrets
        self._on_tools_changed = on_tools_changed
        self._lines: Lines | None = None
        self._closing = anyio.Event()
        self._tokens = count(1)
        self._waiting: dict[str, anyio.CancelScope] = {}
        self._draft = Listing()
        self._page: list[ListedTool] = []

    async def hold_open(self, deadline: float) -> None:
        """Open the session and wait for `close`. The SDK wants one task to do both."""
        try:
            with anyio.fail_after(deadline - anyio.current_time()) as self._scope:
                async with (
                    self._streams() as (read, write),
                    ClientSession(
                        Watched(read, self._on_notification, self.retire),
                        write,
                        client_info=_CLIENT,
                        middleware=[self._repair],
                        validate_tool_results=False,  # a result is paid for, whatever its shape
                    ) as self._client,
                    anyio.create_task_group() as tasks,
                ):
                    await self._start(read, tasks)
                    self._scope.deadline = math.inf
                    self.settled.set()
                    await self._closing.wait()
                    self._scope.deadline = anyio.current_time() + _CLOSE_SECONDS
                    tasks.cancel_scope.cancel()
        except TimeoutError:
            limit = self._server.entry.connect_timeout
            self._lose(f"it did not answer within connect_timeout ({limit:g} s)")
        except Exception as error:
            await self.note_loss(error)
        finally:
            self.settled.set()

    def close(self) -> None:
        self._closing.set()

    def retire(self) -> None:
        """Take no more requests. A remote session closes once those under way have ended."""
        self.is_spent = True
        if not self._waiting and not self._process:
            self.close()

    @contextmanager
    def waiting(self) -> Iterator[str]:
        """End the block after `timeout` with no progress, or on a loss. Yield a progress token."""
        token = f"call-{next(self._tokens)}"
        with anyio.move_on_after(self._server.entry.timeout) as self._waiting[token]:
            try:
                yield token
            finally:
                del self._waiting[token]
                if self.is_spent:
                    self.retire()

    async def call_tool(
        self, tool: str, arguments: dict[str, Any], token: str, state: str | None
    ) -> types.CallToolResult | types.InputRequiredResult:
        """Send a call on the session: the SDK's `Client.call_tool` may repeat it."""
        if not self._lines:
            return await self._client.call_tool(
                tool,
                arguments,
                request_state=state,
                meta={"progress_token": token},
                allow_input_required=True,
            )
        params = {"name": tool, "arguments": arguments, "_meta": {"progressToken": token}}
        if state is not None:
            params["requestState"] = state
        result = await self._lines.request("tools/call", params)
        if result.get("resultType") == "input_required":
            return types.InputRequiredResult.model_validate(result, by_name=False)
        return types.CallToolResult.model_validate(repair_result(result), by_name=False)

    async def read_resource(self, uri: str) -> list[Contents]:
        with self.waiting():
            if not self._process:
                return (await self._client.read_resource(uri)).contents
            with self._pipes.skipping_long_lines():
                return (await self._client.read_resource(uri)).contents
        return []

    async def list_tools(self) -> Listing:
        """Read every page. Only one task at a time may do so."""
        listing = self._draft = Listing()
        cursor, cursors = None, set()
        for _ in range(MAX_TOOLS):
            known = len(listing.names)
            try:
                params = types.PaginatedRequestParams(cursor=cursor)
                page = await self._client.list_tools(params=params)
            except MCPError as error:
                if cursor != "" or isinstance(error, ConnectionClosedError):
                    raise
                return listing  # this server meant "no more" by an empty cursor
            for name in {tool.name for tool in self._page} - {tool.name for tool in page.tools}:
                listing.leave_out(name, "its x-mcp-header is not valid")
            if len(listing.names) > MAX_TOOLS:
                break
            cursor = page.next_cursor
            if cursor is None or (cursor in cursors and len(listing.names) == known):
                return listing
            cursors.add(cursor)
        raise ServerError(f"it lists over {MAX_TOOLS:,} tools or pages")

    async def note_loss(self, error: BaseException) -> None:
        self.error = error = first_cause(error)
        reason = describe(error)
        if self._process and isinstance(error, ConnectionClosedError):
            with anyio.move_on_after(0.5):  # its exit code and stderr are on their way
                await exit_of(self._process)
            reason = exit_reason(self._process) or reason
        self._lose(reason)

    def _lose(self, reason: str) -> None:
        self.failure = self.failure or reason
        for scope in self._waiting.values():
            scope.cancel()
        if not self._process and not self.settled.is_set():
            self._scope.cancel()  # no reply to the handshake will come
        self.retire()

    def _streams(self) -> AbstractAsyncContextManager[Any]:
        if self._process:
            return stdio_streams(self._process, self._lose)
        return remote_streams(self._server, self._lose, self._on_response, self._secrets)

    async def _start(self, read: Any, tasks: anyio.abc.TaskGroup) -> None:
        await self._handshake()
        client = self._client
        offers = client.server_capabilities or types.ServerCapabilities()
        self.instructions = client.instructions or ""
        self.has_resources = offers.resources is not None
        is_stateless = client.protocol_version not in HANDSHAKE_PROTOCOL_VERSIONS
        if is_stateless and offers.tools and offers.tools.list_changed:
            await subscribe(client, tasks, self._on_tools_changed)
        self.listing = await self.list_tools()
        if self._process:
            self._pipes: Lines = read
            # The stateless protocol has fields in each request that the SDK adds.
            self._lines = None if is_stateless else read

    async def _handshake(self) -> None:
        """Agree on a protocol. `auto` tries the old one first: the new probe hangs some servers."""
        protocol = self._server.entry.protocol
        first, second = self._client.initialize, self._client.discover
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

    async def _on_response(self, response: httpx2.Response) -> None:
        # Streamable HTTP's GET and DELETE are optional, and many servers refuse them.
        if response.request.method == "POST" or self._server.entry.is_sse:
            self.refusal = response if response.is_error else None

    def _on_notification(self, message: types.JSONRPCNotification) -> None:
        if message.method == "notifications/tools/list_changed":
            self._on_tools_changed()
        elif message.method == "notifications/progress":
            token = (message.params or {}).get("progressToken")
            if scope := self._waiting.get(str(token)):
                scope.deadline = anyio.current_time() + self._server.entry.timeout

    async def _repair(
        self, message: Any, send: Callable[[Any], Awaitable[dict[str, Any]]]
    ) -> dict[str, Any]:
        """Repair the small faults in a reply for which the SDK would drop all of it."""
        result = await send(message)
        if message.method == "tools/call" and result.get("resultType") in (None, "complete"):
            return repair_result(result)
        if message.method == "tools/list":
            self._page = self._draft.add_page(result.get("tools"))
            return result | {"tools": [_for_the_sdk(tool) for tool in self._page]}
        if not isinstance(result.get("instructions", ""), str):
            del result["instructions"]
        return result


def exit_reason(process: Process) -> str | None:
    code = process.poll()
    return None if code is None else f"it exited with code {code}"


def _for_the_sdk(tool: ListedTool) -> dict[str, Any]:
    """Keep only what the SDK needs: the properties that it must repeat as HTTP headers."""
    listed = tool.schema.get("properties")
    rules = listed.items() if isinstance(listed, dict) else ()
    properties = {name: rule for name, rule in rules if isinstance(rule, dict)}
    return {"name": tool.name, "inputSchema": {"type": "object", "properties": properties}}
