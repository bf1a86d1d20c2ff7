"""Repairs small faults in a server's replies, for which the SDK would drop the whole reply."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

_CONTENT_TYPES = ("text", "image", "audio", "resource", "resource_link")


async def repair_replies(
    message: Any, send: Callable[[Any], Awaitable[dict[str, Any]]]
) -> dict[str, Any]:
    """A middleware for the SDK's `ClientSession`."""
    result = await send(message)
    if message.method == "tools/list":
        for tool in result.get("tools") or ():
            tool["inputSchema"] = {**(tool.get("inputSchema") or {}), "type": "object"}
            tool.pop("outputSchema", None)  # results are not checked against it
    elif message.method == "tools/call" and result.get("resultType") in (None, "complete"):
        result["content"] = [_known(block) for block in result.get("content") or ()]
    return result


def _known(block: Any) -> Any:
    if isinstance(block, dict) and block.get("type") in _CONTENT_TYPES:
        return block
    return {"type": "text", "text": json.dumps(block)}
