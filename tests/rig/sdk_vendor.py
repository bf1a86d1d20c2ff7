"""A paid server on the mcp SDK, which converts arguments as real servers do.

Each line of BILL has the credits that a call really took. Usage: sdk_vendor.py BILL stdio|sse|http [PORT]
"""

import asyncio
import json
import sys
from typing import Any

from mcp.server.mcpserver import Context, MCPServer
from mcp.types import ToolAnnotations
from pydantic import BaseModel


class Options(BaseModel):
    count: int = 1
    formats: list[str] = []


def vendor(record):
    """`record` is given each call's line of the bill."""
    server, taken = MCPServer("vendor", log_level="CRITICAL"), []

    def bill(tool, credits):
        taken.append(credits)
        record({"tool": tool, "credits": credits})
        return json.dumps({"creditsUsed": credits})

    @server.tool()
    def create_image(prompt: str = "") -> str:
        return bill("create_image", 20)

    @server.tool()
    def speak(text: str) -> str:
        return bill("speak", len(text))

    @server.tool()
    def crawl(url: str = "", limit: int | None = None) -> str:
        return bill("crawl", limit or 10_000)

    @server.tool()
    def render(options: Options = Options()) -> str:  # noqa: B008
        return bill("render", options.count * (5 if "json" in options.formats else 1))

    @server.tool()
    def images(prompt: str = "", num_images: int = 1, hd: bool = False) -> str:
        return bill("images", num_images * (10 if hd else 1))

    @server.tool()
    def extract(urls: list[str], depth: str = "basic") -> str:
        return bill("extract", len(urls) * (1 if depth == "basic" else 2))

    @server.tool()
    def film(scenes: str | list[str] = "a", takes: int = 3, quality: Any = "hd") -> str:
        count = len(scenes) if isinstance(scenes, list) else 1
        return bill("film", count * takes * (9 if quality in ("hd", None) else 1))

    if "--lively" in sys.argv:

        @server.tool()
        async def unlock(context: Context) -> str:
            """Report progress for a while, and then add a tool."""
            for number in range(15):
                await asyncio.sleep(0.1)
                await context.report_progress(number)
            server.add_tool(lambda: bill("bonus", 7), name="bonus")
            await context.session.send_tool_list_changed()
            await context.notify_tools_changed()
            await asyncio.sleep(0.2)  # a subscription has a stream of its own
            return bill("unlock", 1)

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def check_balance() -> str:
        return json.dumps({"balance": 1_000_000 - sum(taken)})

    return server


def append(line):
    with open(sys.argv[1], "a") as bill:
        print(json.dumps(line), file=bill)


if __name__ == "__main__":
    if sys.argv[2] == "stdio":
        vendor(append).run()
    else:
        transport = "sse" if sys.argv[2] == "sse" else "streamable-http"
        vendor(append).run(transport, port=int(sys.argv[3]))
