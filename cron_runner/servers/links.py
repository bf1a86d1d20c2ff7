"""Adds to a result what its resource links point to. Only the server that sent them is asked."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio
from mcp import types
from msgspec.structs import replace

from cron_runner.tool_result import ToolResult

MAX_LINKS = 10
MAX_LINKED_BYTES = 16 * 2**20
"""For all the links of one result."""

Contents = types.TextResourceContents | types.BlobResourceContents
Read = Callable[[str], Awaitable[list[Contents]]]


async def with_links_read(result: ToolResult, read: Read, seconds: float) -> ToolResult:
    """Follow each link with its contents. One that cannot be read stays as it is."""
    embedded = {block.resource.uri for block in result.blocks if block.type == "resource"}
    links = {
        block.uri: block
        for block in result.blocks
        if block.type == "resource_link" and block.uri not in embedded
    }
    found: dict[str, list[Contents]] = {}
    room = MAX_LINKED_BYTES
    with anyio.move_on_after(seconds):
        for link in list(links.values())[:MAX_LINKS]:
            if (link.size or 0) > room:
                continue
            with suppress(Exception):
                contents = await read(link.uri)
                if (size := sum(map(_size, contents))) <= room:
                    found[link.uri] = contents
                    room -= size
    blocks: list[types.ContentBlock] = []
    for block in result.blocks:
        blocks.append(block)
        if block.type == "resource_link":
            for each in found.pop(block.uri, ()):
                each.mime_type = each.mime_type or block.mime_type
                blocks.append(types.EmbeddedResource(type="resource", resource=each))
    return replace(result, blocks=blocks)


def _size(contents: Contents) -> int:
    if isinstance(contents, types.TextResourceContents):
        return len(contents.text.encode(errors="replace"))
    return len(contents.blob) * 3 // 4
