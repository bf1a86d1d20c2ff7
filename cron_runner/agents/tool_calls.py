"""Makes one turn's tool calls, and turns each result into text, with its files put on disk."""

import base64
import binascii
import mimetypes
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import msgspec
from mcp import types

from cron_runner.agents.folder import RunFolder
from cron_runner.gateway.gateway import Gateway
from cron_runner.gateway.tools import Tool
from cron_runner.models.turns import ToolCall, ToolOutput
from cron_runner.redaction import Secrets
from cron_runner.spend.arguments import as_json
from cron_runner.tool_result import ToolResult


async def make_calls(
    calls: Sequence[ToolCall],
    tools: Mapping[str, Tool],
    gateway: Gateway,
    folder: RunFolder,
    *,
    are_steps: bool = False,
) -> list[ToolOutput]:
    """Return each call's result as text. An error is raised once the others have finished."""
    outputs: dict[int, ToolOutput] = {}

    async def make(position: int, call: ToolCall) -> None:
        try:
            result = await gateway.call(
                tools.get(call.name),
                call.arguments,
                step=call.id if are_steps else None,
                before_sending=partial(folder.note_sent, position),
            )
            text = render(result, folder.save, folder.secrets)
            outputs[position] = ToolOutput(call.id, result.outcome, text)
            folder.note_output(position, outputs[position])
        except Exception as error:
            gateway.stop(error)

    if len(calls) == 1:  # most turns, which need no task
        await make(0, calls[0])
    else:
        async with anyio.create_task_group() as tasks:
            for position, call in enumerate(calls):
                tasks.start_soon(make, position, call)
    if gateway.error:
        raise gateway.error
    return [outputs[position] for position in range(len(calls))]


MAX_SHOWN = 50_000

SaveFile = Callable[[bytes, str], Path]
"""Takes the content and a suffix."""


def render(result: ToolResult, save: SaveFile, secrets: Secrets) -> str:
    """Return the result as masked text. What is too long is cut, and saved whole."""
    paths: dict[str, str] = {}
    parts = [render_block(block, save, paths) for block in result.blocks]
    if result.structured and not any(_mirrors(result.structured, part) for part in parts):
        parts.append(msgspec.json.encode(result.structured).decode())
    text = "\n".join(parts)
    for encoded, path in paths.items():
        text = text.replace(encoded, path)
    text = secrets.scrub(text) or "(no output)"
    if len(text) <= MAX_SHOWN:
        return text
    whole = save(text.encode(), ".txt")
    return f"{text[:MAX_SHOWN]}\n[Cut here. All {len(text):,} characters are in {whole}]"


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
    except (binascii.Error, ValueError):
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
