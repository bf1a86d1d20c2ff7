"""A paid server whose results are long, for a real model. Usage: library.py BILL"""

import json
import sys

from mcp.server.mcpserver import MCPServer

COLOURS = ["teal", "amber", "violet", "crimson", "olive"]
server = MCPServer("library", log_level="CRITICAL")


@server.tool(structured_output=False)
def get_chapter(number: int) -> str:
    """Get one chapter of the book, from 1 to 5."""
    with open(sys.argv[1], "a") as bill:
        print(json.dumps({"number": number}), file=bill)
    colour = COLOURS[(number - 1) % len(COLOURS)]
    days = (f"On day {day} the ship sailed on, and the sea was calm." for day in range(600))
    return f"Chapter {number}. The colour of this chapter is {colour}. {' '.join(days)}"


server.run()
