"""The job on openai-agents: with_openai_agents.py BASE_URL SERVER_COMMAND..."""

import asyncio
import sys

from agents import Agent, OpenAIChatCompletionsModel, Runner, set_tracing_disabled
from agents.mcp import MCPServerStdio
from openai import AsyncOpenAI


async def main(base_url, command, *arguments):
    set_tracing_disabled(True)
    model = OpenAIChatCompletionsModel("scripted", AsyncOpenAI(base_url=base_url, api_key="none"))
    launch = {"command": command, "args": list(arguments)}
    async with MCPServerStdio(launch, cache_tools_list=True) as server:
        agent = Agent("job", model=model, mcp_servers=[server])
        print((await Runner.run(agent, "Do the work.", max_turns=10_000)).final_output)


asyncio.run(main(*sys.argv[1:]))
