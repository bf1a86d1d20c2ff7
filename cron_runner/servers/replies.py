"""Reads a server's replies to a call: repairs small faults, and tells a verdict from a loss."""

import json
from typing import Any

from mcp import types
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from pydantic import ValidationError

_CONTENT_TYPES = ("text", "image", "audio", "resource", "resource_link")
# Codes for a reply that was garbled, or for a timeout. Older Python SDKs send HTTP's 408.
_NO_VERDICT = (types.PARSE_ERROR, types.REQUEST_TIMEOUT, 408, 504)
# Servers use -32000 for their own errors. The SDKs, ours or a proxy's, use it with these words.
_LOSSES = ("connection closed", "sse stream", "http request failed", "timed out", "timeout")


def repair_result(result: dict[str, Any]) -> dict[str, Any]:
    """Repair the faults for which the SDK would drop all of a result."""
    return result | {"content": [_known(block) for block in result.get("content") or ()]}


def is_verdict(error: Exception) -> bool:
    """Whether the server itself says that the call failed."""
    if not isinstance(error, MCPError) or isinstance(error, ConnectionClosedError):
        return False
    if error.code == types.CONNECTION_CLOSED:
        return not any(words in str(error).lower() for words in _LOSSES)
    return error.code not in _NO_VERDICT


def describe(error: BaseException) -> str:
    if isinstance(error, ConnectionClosedError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, ValidationError):  # whose own text quotes half of the input
        return f"its reply is not valid MCP ({error.errors()[0]['msg']})"
    return str(error) or type(error).__name__


def _known(block: Any) -> Any:
    if not isinstance(block, dict) or block.get("type") not in _CONTENT_TYPES:
        return {"type": "text", "text": json.dumps(block)}
    if block["type"] == "resource_link" and not block.get("name"):
        return block | {"name": "link"}
    return block
