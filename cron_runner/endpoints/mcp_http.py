"""MCP over streamable HTTP.

A session's id only tells clients apart, and is never checked: agents answer a 404 by sending the
call again. A quick call gets plain JSON, and a slow one a stream that is kept alive. A changed
tool list is announced ahead of the next reply.
"""

import asyncio
import secrets
from functools import partial
from itertools import count
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Send

from cron_runner.endpoints.mcp import KEEP_ALIVE_SECONDS, McpEndpoint, Message, progress
from cron_runner.endpoints.server import on_disconnect
from cron_runner.spend.json_values import as_json, look_up

_QUICK_SECONDS = 0.5


async def handle_mcp(
    endpoint: McpEndpoint, request: Request, body: bytes, send: Send
) -> Response | None:
    if request.method != "POST":
        return Response(status_code=405, headers={"allow": "POST"})
    message, session = as_json(body), request.headers.get("mcp-session-id", "")
    on_disconnect(request, partial(endpoint.drop, message))
    waiting = _Waiting(request, send, message)
    try:
        reply = await endpoint.handle(message, session)
    finally:
        waiting.stop()
    if reply is None:
        return Response(status_code=202)
    is_first = look_up(message, "method") == "initialize"
    news = endpoint.news_for(session) if _takes_streams(request) and not is_first else None
    if waiting.is_streaming or news:
        events = b"".join(_event(each) for each in (news, reply) if each)
        if not waiting.is_streaming:
            return Response(events, media_type="text/event-stream")
        await send({"type": "http.response.body", "body": events})
        return None
    headers = {"mcp-session-id": secrets.token_hex(8)} if is_first else None
    status = 200 if isinstance(message, dict) else 400
    return Response(msgspec.json.encode(reply), status, headers, "application/json")


class _Waiting:
    """Keeps a client waiting once its call proves slow."""

    def __init__(self, request: Request, send: Send, message: Any) -> None:
        self.is_streaming = False
        self._request = request
        self._send = send
        self._message = message
        self._next: asyncio.TimerHandle | asyncio.Task[None]
        self._next = asyncio.get_running_loop().call_later(_QUICK_SECONDS, self._start)

    def stop(self) -> None:
        self._next.cancel()

    def _start(self) -> None:
        if _takes_streams(self._request):
            self._next = asyncio.create_task(self._keep_alive())

    async def _keep_alive(self) -> None:
        headers = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        self.is_streaming = True
        for number in count(1):
            note = progress(self._message, number)
            body = _event(note) if note else b": waiting\n\n"
            await self._send({"type": "http.response.body", "body": body, "more_body": True})
            await asyncio.sleep(KEEP_ALIVE_SECONDS)


def _takes_streams(request: Request) -> bool:
    return "text/event-stream" in request.headers.get("accept", "")


def _event(message: Message) -> bytes:
    return b"event: message\ndata: %s\n\n" % msgspec.json.encode(message)
