"""The MCP server that offers a run's tools, whatever the transport.

It has five methods, so it reads JSON-RPC itself: the SDK's server would double the time of a call.
A client that asks for the stateless protocol is told that there is no such method, and falls back.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import anyio
from mcp import types
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, LATEST_HANDSHAKE_VERSION

from cron_runner.gateway.gateway import Gateway
from cron_runner.gateway.tools import Tool
from cron_runner.spend.arguments import is_shallow
from cron_runner.spend.prices import look_up
from cron_runner.tool_result import ToolResult

KEEP_ALIVE_SECONDS = 2

Message = dict[str, Any]
Record = Callable[[str, Any, ToolResult], Message]
"""Saves a call's name, arguments and result. Returns the result as the client is to see it."""


@dataclass
class McpEndpoint:
    gateway: Gateway
    tools: Mapping[str, Tool]
    instructions: str
    record: Record
    client_capabilities: Any = None
    has_listed: bool = False
    _unsent: dict[str, anyio.CancelScope] = field(default_factory=dict)

    async def handle(self, message: Any, session: str = "") -> Message | None:
        """Return the reply to a message, or None for one that needs no reply."""
        if not isinstance(message, dict):
            return _error(None, types.INVALID_REQUEST, "Send one JSON-RPC message.")
        method, params = message.get("method"), message.get("params")
        if method == "notifications/cancelled":
            self.cancel(session, look_up(params, "requestId"))
        if "id" not in message or not method:
            return None
        match method:
            case "initialize":
                result = self._initialize(params)
            case "ping":
                result = {}
            case "tools/list":
                self.has_listed = True
                result = {"tools": [_listed(alias, tool) for alias, tool in self.tools.items()]}
            case "tools/call":
                result = await self._call(params, repr((session, message["id"])))
            case _:
                return _error(message["id"], types.METHOD_NOT_FOUND, "Method not found")
        return {"jsonrpc": "2.0", "id": message["id"], "result": result}

    def cancel(self, session: str, request_id: Any) -> None:
        """Drop a call that is still waiting for its turn. One that is paid for runs to its end."""
        if scope := self._unsent.get(repr((session, request_id))):
            scope.cancel()

    def _initialize(self, params: Any) -> Message:
        self.client_capabilities = look_up(params, "capabilities")
        version = look_up(params, "protocolVersion")
        if version not in HANDSHAKE_PROTOCOL_VERSIONS:
            version = LATEST_HANDSHAKE_VERSION
        return {
            "protocolVersion": version,
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "cron-runner", "version": "1"},
            "instructions": self.instructions,
        }

    async def _call(self, params: Any, key: str) -> Message:
        name, arguments = str(look_up(params, "name")), look_up(params, "arguments")
        if arguments is None:
            arguments = {}
        elif not (isinstance(arguments, dict) and is_shallow(arguments)):
            arguments = None
        result = ToolResult.saying("not_sent", "The call did not run: it was cancelled.")
        with anyio.CancelScope() as self._unsent[key]:
            result = await self.gateway.call(
                self.tools.get(name), arguments, before_sending=lambda _: self._forget(key)
            )
        self._forget(key)
        return self.record(name, arguments, result)

    def _forget(self, key: str) -> None:
        self._unsent.pop(key, None)


def progress(request: Any, count: int) -> Message | None:
    """Make the notification that keeps a client waiting for a slow call, if it asked for any."""
    if (token := look_up(request, "params._meta.progressToken")) is None:
        return None
    params = {"progressToken": token, "progress": count}
    return {"jsonrpc": "2.0", "method": "notifications/progress", "params": params}


def _listed(alias: str, tool: Tool) -> Message:
    listed = {"name": alias, "description": tool.description, "inputSchema": tool.schema}
    # A client may run a read-only tool unasked, so one that costs money is not called that.
    return listed | {"annotations": {"readOnlyHint": tool.rule.is_harmless}}


def _error(request_id: Any, code: int, message: str) -> Message:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}}
