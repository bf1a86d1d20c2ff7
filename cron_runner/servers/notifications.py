"""Notices what a server announces, in the order in which it arrives."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anyio
import anyio.abc
from mcp import types
from mcp.client.session import ClientSession
from mcp.client.subscriptions import listen
from mcp.shared.message import SessionMessage

_ACKNOWLEDGE_SECONDS = 2
_LISTEN_AGAIN_SECONDS = 5


class Watched(anyio.abc.ObjectReceiveStream[SessionMessage | Exception]):
    """A session's read stream, which reports each notification before it reads on.

    The SDK runs its own handlers as tasks, so a result could overtake them.
    """

    def __init__(
        self,
        stream: Any,
        on_notification: Callable[[types.JSONRPCNotification], None],
        on_end: Callable[[], None],
    ) -> None:
        self._stream = stream
        self._on_notification = on_notification
        self._on_end = on_end

    async def receive(self) -> SessionMessage | Exception:
        try:
            item: SessionMessage | Exception = await self._stream.receive()
        except (anyio.EndOfStream, anyio.ClosedResourceError):
            self._on_end()
            raise
        if isinstance(item, SessionMessage) and isinstance(item.message, types.JSONRPCNotification):
            self._on_notification(item.message)
        return item

    async def aclose(self) -> None:
        await self._stream.aclose()


async def subscribe(
    client: ClientSession, tasks: anyio.abc.TaskGroup, on_gap: Callable[[], None]
) -> None:
    """Ask to hear of changed tools, which the stateless protocol announces only on request."""
    tried = anyio.Event()

    async def keep_listening() -> None:
        while True:
            with suppress(Exception):
                async with listen(client, tools_list_changed=True) as changes:
                    if tried.is_set():
                        on_gap()
                    tried.set()
                    async for _ in changes:
                        pass  # `Watched` has reported it
            tried.set()
            await anyio.sleep(_LISTEN_AGAIN_SECONDS)

    tasks.start_soon(keep_listening)
    with anyio.move_on_after(_ACKNOWLEDGE_SECONDS):
        await tried.wait()
