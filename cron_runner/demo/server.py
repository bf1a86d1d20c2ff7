"""An MCP server that sells pictures for make-believe credits, and keeps its own bill."""

import os

from mcp.server.mcpserver import Image, MCPServer
from mcp.types import ToolAnnotations

from cron_runner.demo.picture import landscape

PRICE = 20

server = MCPServer("renders", log_level="WARNING")
sold: list[str] = []


@server.tool()
def create_image(prompt: str) -> Image:
    """Draw one picture of the prompt."""
    sold.append(prompt)
    if bill := os.environ.get("DEMO_BILL"):
        with open(bill, "a", encoding="utf-8") as file:
            print(PRICE, file=file)
    return Image(data=landscape(prompt), format="png")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def get_bill() -> dict[str, int]:
    """How many pictures have been sold so far, and for how many credits."""
    return {"pictures": len(sold), "credits": PRICE * len(sold)}


def main() -> None:
    server.run()
