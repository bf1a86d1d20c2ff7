"""Turns a tool's result into text, with its files put on disk."""

import base64
import mimetypes
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from mcp import types

from cron_runner.redaction import Secrets
from cron_runner.spend.json_values import as_json
from cron_runner.tool_result import ToolResult

SaveFile = Callable[[bytes, str], Path]
"""Takes the content and a suffix."""


def render(result: ToolResult, save: SaveFile, secrets: Secrets) -> str:
    """Return the result as masked text."""
    paths: dict[str, str] = {}
    parts = [render_block(block, save, paths) for block in result.blocks]
    if result.structured and not any(_mirrors(result.structured, part) for part in parts):
        parts.append(msgspec.json.encode(result.structured).decode())
    text = "\n".join(parts)
    for encoded, path in paths.items():
        text = text.replace(encoded, path)
    return secrets.scrub(text) or "(no output)"


def render_block(block: types.ContentBlock, save: SaveFile, paths: dict[str, str]) -> str:
    """Return a block as text. A file is saved, and `paths` gets its path, by its base64 text."""
    match block:
        case types.TextContent(text=text):
            return text
        case types.ResourceLink(uri=uri, name=name):
            return f"[{name}: {uri}]"
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            encoded, media_type = blob.blob, blob.mime_type
        case types.ImageContent() | types.AudioContent():
            encoded, media_type = block.data, block.mime_type
    try:
        content = base64.b64decode(encoded.rpartition("base64,")[2] + "==")
    except ValueError:
        content, media_type = encoded.encode(), "text/plain"  # paid for, so kept as it came
    subtype = re.fullmatch(r"\w+/([a-z0-9]{2,5})", media_type or "")  # Python lacks webp and wav
    suffix = mimetypes.guess_extension(media_type or "") or f".{subtype[1] if subtype else 'bin'}"
    path = save(content, suffix)
    if len(encoded) > len(str(path)):
        paths[encoded] = str(path)
    return f"[{media_type} saved to {path}]"


def _mirrors(structured: Any, text: str) -> bool:
    parsed = as_json(text)
    wrapped = list(structured.values()) if isinstance(structured, dict) else None
    return bool(parsed == structured or wrapped in ([text], [parsed]))
