"""Does one task, be it a whole run's or an item's: the agent, then `verify`, then `output`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from cron_runner.agents.folder import RunFolder
from cron_runner.config.plan import Plan
from cron_runner.config.task import Task
from cron_runner.gateway.meter import Meter
from cron_runner.log.writer import Log
from cron_runner.processes.sandbox import Sandbox
from cron_runner.result import RunResult
from cron_runner.run.claim import RunRequest
from cron_runner.run.hooks import Hooks
from cron_runner.run.output import write_output
from cron_runner.servers.launch import launch_all

if TYPE_CHECKING:
    from cron_runner.gateway.gateway import Gateway


class Worker(Struct, frozen=True):
    plan: Plan
    request: RunRequest
    meter: Meter
    log: Log
    hooks: Hooks
    sandbox: Sandbox
    context: list[str]
    """The paragraphs that follow each prompt."""

    @asynccontextmanager
    async def gateway(self) -> AsyncIterator["Gateway"]:
        """Start the job's servers, and connect to them and to its model."""
        plan, secrets, progress = self.plan, self.hooks.secrets, self.request.on_progress
        launched = launch_all(plan.servers.values(), self.hooks.processes)
        # Importing mcp takes as long as most servers take to start, so the two overlap.
        from cron_runner.gateway.gateway import Gateway

        async with Gateway.open(plan, launched, self.meter, self.log, secrets, progress) as gateway:
            yield gateway

    async def attempt(self, task: Task, folder: RunFolder, gateway: "Gateway") -> RunResult:
        """Have the job's agent do the task."""
        from cron_runner.agents.agent import agent_for

        task = replace(task, prompt="\n\n".join([task.prompt, *self.context]))
        processes, client = self.hooks.processes, self.request.client
        has_spent = any(account.spent for account in gateway.ledger.values())
        is_impatient = not (self.request.is_scheduled or has_spent)
        agent = agent_for(self.plan, task, folder, processes, client, is_impatient=is_impatient)
        result = await agent.run(gateway)
        return replace(result, answer=self.hooks.secrets.scrub(result.answer))

    async def conclude(self, task: Task, folder: RunFolder, result: RunResult) -> RunResult:
        """Save the answer. If it is a good one, verify it and write the output."""
        answer = folder.save_answer(result.answer)
        if (command := self.plan.job.entry.verify) and result.status == "ok":
            error = await self.hooks.verify(command, answer, folder.files.path.parent, task.env)
            result = replace(result, status="failed" if error else "ok", error=error)
        return self.write(answer, task.output, result)

    def write(self, answer: Path, output: Path | None, result: RunResult) -> RunResult:
        """Write a good answer that is not silent to the output, if there is one."""
        if not (output and result.status == "ok" and result.answer) or result.is_silent:
            return result
        try:
            write_output(answer, output, self.sandbox)
        except OSError as error:
            message = f"{output} cannot be written: {error.strerror}; the answer is in {answer}"
            return replace(result, status="failed", error=message)
        self.log.info("output_written", path=self.hooks.secrets.scrub(str(output)))
        return result
