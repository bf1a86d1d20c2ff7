"""The job on pydantic-ai: with_pydantic_ai.py BASE_URL SERVER_COMMAND..."""

import asyncio
import sys

from fastmcp.client.transports import StdioTransport
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


async def main(base_url, command, *arguments):
    model = OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=base_url, api_key="none"))
    agent = Agent(model, toolsets=[MCPToolset(StdioTransport(command, list(arguments)))])
    async with agent:
        print(
            (await agent.run("Do the work.", usage_limits=UsageLimits(request_limit=None))).output
        )


asyncio.run(main(*sys.argv[1:]))
