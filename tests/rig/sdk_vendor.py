"""A paid server on the mcp SDK, over a real transport: sdk_vendor.py BILL stdio|sse|http [PORT]."""

import json
import sys

from mcp.server.mcpserver import MCPServer

server = MCPServer("vendor", log_level="CRITICAL")


@server.tool()
def create_image(prompt: str = "") -> str:
    with open(sys.argv[1], "a") as bill:
        print(json.dumps({"tool": "create_image", "arguments": {"prompt": prompt}}), file=bill)
    return "done"


if sys.argv[2] == "stdio":
    server.run()
else:
    server.run("sse" if sys.argv[2] == "sse" else "streamable-http", port=int(sys.argv[3]))
