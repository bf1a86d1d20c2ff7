"""The MCP server that offers a run's tools, whatever the transport.

It has five methods, so it reads JSON-RPC itself: the SDK's server would double the time of a call.
A client that asks for the stateless protocol is told that there is no such method, and falls back.
"""

from collections.abc import Callable, Mapping
from typing import Any

import anyio
from mcp import types
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, LATEST_HANDSHAKE_VERSION
from msgspec import Struct

from cron_runner.gateway.gateway import Gateway
from cron_runner.gateway.tools import Tool, by_alias
from cron_runner.result import StopRun
from cron_runner.spend.calls import Call
from cron_runner.spend.json_values import is_shallow, look_up
from cron_runner.tool_result import ToolResult

KEEP_ALIVE_SECONDS = 2

Message = dict[str, Any]
Record = Callable[[str, Any, ToolResult, Call | None], Message]
"""Saves a call's name, arguments and result, and what was sent. Returns the client's reply."""
Recall = Callable[[str, Any], ToolResult | None]
"""Gives the saved result of a call that an earlier run has paid for."""

_CANCELLED = ToolResult.saying("not_sent", "The call did not run: it was cancelled.")


class McpEndpoint(Struct):
    gateway: Gateway
    instructions: str
    record: Record
    recall: Recall
    client_capabilities: Any = None
    has_listed: bool = False
    _unsent: dict[int, tuple[str, Any, anyio.CancelScope]] = {}
    """Each waiting call's session and id, by its message's identity, since scripts reuse ids."""
    _named: tuple[list[Tool], dict[str, Tool]] | None = None
    _known_to: dict[str, list[Tool]] = {}
    """The tools that each session last listed, or was told to list."""

    @property
    def tools(self) -> Mapping[str, Tool]:
        offered = self.gateway.tools
        if not self._named or self._named[0] is not offered:
            self._named = offered, by_alias(offered, for_a_program=True)
        return self._named[1]

    def news_for(self, session: str = "") -> Message | None:
        """Return the notification that a client's tool list is out of date, once a change."""
        if self._known_to.get(session, self.gateway.tools) is self.gateway.tools:
            return None
        self._known_to[session] = self.gateway.tools
        return {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}

    async def handle(self, message: Any, session: str = "") -> Message | None:
        """Return the reply to a message, or None for one that needs no reply."""
        if not isinstance(message, dict):
            return _error(None, types.INVALID_REQUEST, "Send one JSON-RPC message.")
        method, params = message.get("method"), message.get("params")
        if method == "notifications/cancelled":
            self._cancel(session, look_up(params, "requestId"))
        if "id" not in message or not method:
            return None
        if not isinstance(message["id"], str | int):
            return _error(None, types.INVALID_REQUEST, "The id must be a string or an integer.")
        match method:
            case "initialize":
                result = self._initialize(params)
            case "ping":
                result = {}
            case "tools/list":
                self.has_listed = True
                self._known_to[session] = self.gateway.tools
                result = {"tools": [_listed(alias, tool) for alias, tool in self.tools.items()]}
            case "tools/call":
                result = await self._call_or_stop(message, session)
            case _:
                return _error(message["id"], types.METHOD_NOT_FOUND, "Method not found")
        return {"jsonrpc": "2.0", "id": message["id"], "result": result}

    def drop(self, message: Any) -> None:
        """Drop a call that is still waiting for its turn. One that is paid for runs to its end."""
        if waiting := self._unsent.get(id(message)):
            waiting[2].cancel()

    def close(self, error: Exception | None = None) -> None:
        """Stop the gateway, and drop every call that is still waiting."""
        self.gateway.stop(error)
        for *_, scope in self._unsent.values():
            scope.cancel()

    def _cancel(self, session: str, request_id: Any) -> None:
        for its_session, its_id, scope in self._unsent.values():
            if (its_session, its_id) == (session, request_id):
                scope.cancel()

    def _initialize(self, params: Any) -> Message:
        self.client_capabilities = look_up(params, "capabilities")
        version = look_up(params, "protocolVersion")
        if version not in HANDSHAKE_PROTOCOL_VERSIONS:
            version = LATEST_HANDSHAKE_VERSION
        return {
            "protocolVersion": version,
            "capabilities": {"tools": {"listChanged": True}},
            "serverInfo": {"name": "cron-runner", "version": "1"},
            "instructions": self.instructions,
        }

    async def _call_or_stop(self, message: Message, session: str) -> Message:
        """Answer even a call that ends the run: a client may take silence as a reason to resend."""
        try:
            return await self._call(message, session)
        except Exception as error:
            self.close(error)
            why = f" ({error})" if isinstance(error, StopRun) else ""
            text = f"The run has stopped{why}. Do not repeat the call."
            return {"content": [{"type": "text", "text": text}], "isError": True}

    async def _call(self, message: Message, session: str) -> Message:
        params = message.get("params")
        name, arguments = look_up(params, "name"), look_up(params, "arguments")
        if not isinstance(name, str):
            name = ""
        if arguments is None:
            arguments = {}
        elif not (isinstance(arguments, dict) and is_shallow(arguments)):
            arguments = None
        if recalled := self.recall(name, arguments):
            return self.record(name, arguments, recalled, None)
        key, result, sent = id(message), _CANCELLED, None

        def before_sending(call: Call) -> None:
            nonlocal sent
            sent = call
            del self._unsent[key]

        with anyio.CancelScope() as scope:
            self._unsent[key] = session, message["id"], scope
            try:
                result = await self.gateway.call(
                    self.tools.get(name), arguments, before_sending=before_sending
                )
            finally:
                self._unsent.pop(key, None)
        return self.record(name, arguments, result, sent)


def progress(request: Any, count: int) -> Message | None:
    """Make the notification that keeps a client waiting for a slow call, if it asked for any."""
    token = look_up(request, "params._meta.progressToken")
    if not isinstance(token, str | int):
        return None
    params = {"progressToken": token, "progress": count}
    return {"jsonrpc": "2.0", "method": "notifications/progress", "params": params}


def _listed(alias: str, tool: Tool) -> Message:
    listed = {"name": alias, "description": tool.description, "inputSchema": tool.schema}
    # A client may run a read-only tool unasked, so one that costs money is not called that.
    return listed | {"annotations": {"readOnlyHint": tool.rule.is_harmless}}


def _error(request_id: Any, code: int, message: str) -> Message:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}}
