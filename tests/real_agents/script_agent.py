"""An agent as a user of openai-agents would write it."""

import asyncio
import os
import subprocess
import sys

from agents import Agent, Runner, function_tool
from agents.mcp import MCPServerStreamableHttp


@function_tool
def shell(command: str) -> str:
    """Run a shell command."""
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    return done.stdout + done.stderr


async def main():
    headers = {"Authorization": f"Bearer {os.environ['CRON_RUNNER_TOKEN']}"}
    address = {"url": os.environ["CRON_RUNNER_MCP_URL"], "headers": headers}
    async with MCPServerStreamableHttp(address, client_session_timeout_seconds=300) as gate:
        model = os.environ["CRON_RUNNER_MODEL"]
        agent = Agent(name="worker", model=model, mcp_servers=[gate], tools=[shell])
        result = await Runner.run(agent, sys.stdin.read(), max_turns=100)
    print(result.final_output)


asyncio.run(main())
