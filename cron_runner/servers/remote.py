"""Streamable HTTP and SSE, with a client that sends each `tools/call` at most once.

Left alone, the SDK sends a call again after a redirect. Only a 401, which proves that the call
never ran, lets it go again, with a new OAuth token.
"""

import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from cron_runner.config.schema.servers import Server
from cron_runner.network import NEVER_PROXIED, tls_for
from cron_runner.redaction import Secrets
from cron_runner.servers.delivery import is_tool_call, note_response
from cron_runner.servers.launch import ServerError
from cron_runner.tool_result import MAX_BYTES, TOO_LARGE

_SENT_TO = "cron_runner.sent_to"


class _Hooks:
    def __init__(self, has_oauth: bool, on_failed_post: Callable[[str], None] | None) -> None:
        """`on_failed_post` is given for the SSE transport, whose replies come on another stream."""
        self._has_oauth = has_oauth
        self._on_failed_post = on_failed_post
        self._moved: dict[httpx2.URL, httpx2.URL] = {}

    async def before(self, request: httpx2.Request) -> None:
        is_call = await is_tool_call(request)
        first_url = request.extensions.get(_SENT_TO)
        if first_url and is_call:
            self._fail(request, "it asked for the call again, and no call is sent twice")
        elif first_url:
            self._moved[first_url] = request.url  # so that calls can go straight there
        elif is_call:
            request.url = self._moved.get(request.url, request.url)
        request.extensions.setdefault(_SENT_TO, request.url)

    async def after(self, response: httpx2.Response) -> None:
        """The SDK gives every status the same words, and reads a body of any size."""
        status = response.status_code
        if "text/event-stream" not in response.headers.get("content-type", ""):
            response.stream = _Bounded(response.stream)
        if await is_tool_call(response.request):
            await note_response(response, expects_body=not self._on_failed_post)
            if status == 401 and self._has_oauth:
                del response.request.extensions[_SENT_TO]
        is_turned_away = status in (402, 429) or (status in (401, 403) and not self._has_oauth)
        has_lost_sse = self._on_failed_post and response.is_error and status not in (401, 403)
        if is_turned_away or has_lost_sse or status >= 500:
            reason = f"it answered HTTP {status} {response.reason_phrase}"
            if status == 401:
                reason += "; check its key, or set `auth: oauth` for a browser login"
            self._fail(response.request, reason)

    def _fail(self, request: httpx2.Request, reason: str) -> None:
        if self._on_failed_post and request.method == "POST":
            self._on_failed_post(reason)
        raise httpx2.RequestError(reason)


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_BYTES:
                raise httpx2.RequestError(TOO_LARGE)
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


@asynccontextmanager
async def remote_streams(
    server: Server,
    on_lost: Callable[[str], None],
    on_response: Callable[[httpx2.Response], Awaitable[None]],
    secrets: Secrets,
) -> AsyncIterator[Any]:
    entry, url = server.entry, server.entry.url or ""
    tls = server_tls(server)
    auth = None
    if entry.auth == "oauth":
        from cron_runner.servers.oauth import auth_for

        auth = await auth_for(server, tls, secrets)
    # After a failed POST the SSE transport sends nothing more, and tells nobody.
    hooks = _Hooks(auth is not None, on_lost if entry.is_sse else None)
    client = httpx2.AsyncClient(
        headers={"Accept-Encoding": "identity", **entry.headers},
        auth=auth,
        verify=tls,
        mounts=NEVER_PROXIED,
        timeout=httpx2.Timeout(None, connect=entry.connect_timeout),  # each call has its own
        max_redirects=3,
        event_hooks={"request": [hooks.before], "response": [on_response, hooks.after]},
    )
    if entry.is_sse:
        async with sse_client(
            url, httpx_client_factory=lambda *_, **__: client, max_sse_event_size=MAX_BYTES
        ) as streams:
            yield streams
    else:
        async with (
            client,
            streamable_http_client(
                url,
                http_client=client,
                max_sse_event_size=MAX_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams


def server_tls(server: Server) -> ssl.SSLContext:
    entry = server.entry
    url = "https:" if entry.auth == "oauth" else entry.url or ""  # its issuer may be elsewhere
    try:
        if isinstance(entry.ssl_verify, str):
            context = ssl.create_default_context(cafile=server.path(entry.ssl_verify))
        else:
            context = tls_for(url, verify=entry.ssl_verify)
        if entry.client_cert:
            certificate, key, password = (*entry.client_cert, "", "")[:3]
            key = key or entry.client_key or certificate
            context.load_cert_chain(server.path(certificate), server.path(key), password)
    except OSError as error:
        raise ServerError(
            f"ssl_verify, client_cert or client_key cannot be read: {error}"
        ) from None
    return context
