"""The interface of an agent, and the choice of one for a job."""

from typing import Protocol

from cron_runner.agents.client import ClientAgent
from cron_runner.agents.folder import RunFolder
from cron_runner.agents.model_loop import ModelLoop
from cron_runner.agents.steps import Steps
from cron_runner.config.plan import Plan
from cron_runner.config.task import Task
from cron_runner.endpoints.mcp_stdio import StdioClient
from cron_runner.gateway.gateway import Gateway
from cron_runner.processes.group import Processes
from cron_runner.result import RunResult


class Agent(Protocol):
    async def run(self, gateway: Gateway) -> RunResult:
        """Do the task. The ledger has the last word on the status."""


def agent_for(
    plan: Plan,
    task: Task,
    folder: RunFolder,
    processes: Processes,
    client: StdioClient | None,
    *,
    is_impatient: bool,
) -> Agent:
    """Choose the plan's agent, for one task. One that `is_impatient` soon gives up on a model."""
    if client:
        return ClientAgent(plan, folder, client)
    if plan.agent:  # only this one needs an HTTP server, which is slow to import
        from cron_runner.agents.command import CommandAgent

        return CommandAgent(plan, plan.agent, task, folder, processes)
    if plan.model:
        return ModelLoop(plan, task, folder, is_impatient)
    return Steps(plan, task, folder)
