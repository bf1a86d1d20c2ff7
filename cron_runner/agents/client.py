"""The agent of `cron-runner gate`: any MCP client, at the other end of stdin and stdout."""

from msgspec import Struct

from cron_runner.agents.folder import RunFolder
from cron_runner.agents.outside import mcp_endpoint
from cron_runner.config.plan import Plan
from cron_runner.endpoints.mcp_stdio import StdioClient
from cron_runner.gateway.gateway import Gateway
from cron_runner.result import RunResult


class ClientAgent(Struct):
    plan: Plan
    folder: RunFolder
    client: StdioClient

    async def run(self, gateway: Gateway) -> RunResult:
        await self.client.serve(mcp_endpoint(self.plan, gateway, self.folder))
        if gateway.error:
            raise gateway.error
        return RunResult("ok")
