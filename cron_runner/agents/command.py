"""The agent that is another program: Claude Code, Codex, or any command.

It runs in the sandbox, and is given the run's two endpoints and a token in place of any key.
"""

import json
import shutil
import tempfile
from datetime import datetime
from functools import partial
from pathlib import Path

import anyio
from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Send

from cron_runner.agents import launchers, prompts
from cron_runner.agents.folder import RunFolder
from cron_runner.agents.launchers import Wiring
from cron_runner.agents.outside import mcp_endpoint, terms_of
from cron_runner.config.plan import Plan
from cron_runner.config.resolve.agent import AgentProgram
from cron_runner.config.task import Task
from cron_runner.endpoints.mcp import McpEndpoint
from cron_runner.endpoints.mcp_http import handle_mcp
from cron_runner.endpoints.model import ModelEndpoint
from cron_runner.endpoints.server import error_response, serving
from cron_runner.gateway.gateway import Gateway
from cron_runner.markers import has_marker
from cron_runner.processes.group import Process, Processes, StartError, exit_of
from cron_runner.processes.hints import hint_for_exit
from cron_runner.processes.output import Output
from cron_runner.result import RunResult, StopRun

MAX_ANSWER_BYTES = 4 * 2**20
LEAVE_SECONDS = 10
"""How long an agent has to leave by itself, once the model's limit has refused it."""


class CommandAgent(Struct):
    plan: Plan
    program: AgentProgram
    task: Task
    folder: RunFolder
    processes: Processes

    async def run(self, gateway: Gateway) -> RunResult:
        plan, secrets = self.plan, self.folder.secrets
        mcp, model = mcp_endpoint(plan, gateway, self.folder), None
        if plan.model:
            entry = plan.job.entry
            max_turns = entry.max_turns if "max_turns" in entry.model_fields_set else None
            model = ModelEndpoint(plan.model, gateway, secrets, max_turns)
        token = gateway.token
        own_folder = Path(tempfile.mkdtemp(dir=self.folder.files.agent_folder))
        secrets.add("CRON_RUNNER_TOKEN", token)
        async with serving(token, partial(_route, mcp, model), gateway.stop) as url:
            process = self._start(Wiring(url, token, own_folder), terms_of(gateway))
            stdout, stderr = Output(process.stdout, MAX_ANSWER_BYTES), Output(process.stderr)
            try:
                has_left = await _wait(process, gateway, model)
            finally:
                gateway.stop()
                await self.processes.end(process)
                shutil.rmtree(own_folder, ignore_errors=True)
                self.folder.save_text("stderr.txt", stderr.text())
                answer = _answer_in(stdout)
                self.folder.save_answer(answer)  # which a timeout or an error would lose
        if gateway.error:
            raise gateway.error
        exit_error = self._exit_error(process, stderr, answer) if has_left else None
        return self._result(answer, exit_error, gateway, mcp, model)

    def _start(self, wiring: Wiring, terms: str) -> Process:
        job, program = self.plan.job, self.program
        history, system = self.folder.history, prompts.system(datetime.now(job.zone), terms)
        paid = prompts.already_paid(history.outside_calls, history.lost_names)
        prompt = "\n\n".join(filter(None, [self.task.prompt.strip(), paid, system])) + "\n"
        self.folder.note("task", text=prompt)
        wiring.mcp_config.write_text(json.dumps(wiring.mcp_servers))
        (stdin_path := wiring.folder / "prompt.txt").write_text(prompt, errors="replace")
        arguments, env = launchers.launch_settings(program, self.plan, wiring)
        with stdin_path.open("rb") as stdin:
            try:
                return self.processes.start(program, arguments, {**self.task.env, **env}, stdin)
            except StartError as error:
                raise StopRun("failed", f"the agent cannot be started: {error}") from None

    def _exit_error(self, process: Process, stderr: Output, answer: str) -> str | None:
        if not process.returncode:
            return None
        said = stderr.last_lines(self.folder.secrets)
        hint = hint_for_exit(self.program, said, is_sandboxed=process.is_sandboxed)
        said = said or self.folder.secrets.scrub(answer)[-300:]
        ending = f"exited with code {process.returncode}"
        if process.returncode < 0:
            ending = f"was ended by signal {-process.returncode}"
        lines = [f"the agent {ending}", said, hint]
        return "\n".join(filter(None, lines))

    def _result(
        self,
        answer: str,
        exit_error: str | None,
        gateway: Gateway,
        mcp: McpEndpoint,
        model: ModelEndpoint | None,
    ) -> RunResult:
        """Judge the run by the ledger first: some agents exit 0 whatever has happened."""
        error = exit_error
        if model and not model.requests:
            error = error or (
                "the agent sent no request to the run's model endpoint, so its tokens were not "
                "metered; have it use the base URL in its environment, or set `login: true`"
            )
        elif model and model.refusal:
            return RunResult("refused", model.refusal.message, answer)
        elif exit_error and gateway.has_refused:
            return RunResult("refused", exit_error, answer)
        elif model and model.last_error:
            error = f"the model failed: {model.last_error}"
        elif self.program.entry.kind != "command" and mcp.tools and not mcp.has_listed:
            error = error or "the agent never asked for the job's tools"
        if not error and has_marker(answer, "FAILED"):
            error = "the agent answered that it had failed"
        return RunResult("failed" if error else "ok", error, answer)


def _answer_in(stdout: Output) -> str:
    answer = stdout.text().strip()
    if stdout.overflowed:
        return f"[Only the last {MAX_ANSWER_BYTES // 2**20} MiB is kept]\n{answer}"
    return answer


async def _route(
    mcp: McpEndpoint, model: ModelEndpoint | None, request: Request, body: bytes, send: Send
) -> Response | None:
    if request.scope["path"].rstrip("/") == "/mcp":
        return await handle_mcp(mcp, request, body, send)
    if model:
        return await model.handle(request, body, send)
    return error_response(404, "not_found_error", "This job has no model.")


async def _wait(process: Process, gateway: Gateway, model: ModelEndpoint | None) -> bool:
    """Wait for the agent to exit. Return False if the run must end without that."""
    async with anyio.create_task_group() as tasks:

        async def give_up(event: anyio.Event, seconds: float) -> None:
            await event.wait()
            await anyio.sleep(seconds)
            tasks.cancel_scope.cancel()

        tasks.start_soon(give_up, gateway.failed, 0)
        if model:
            tasks.start_soon(give_up, model.out_of_money, LEAVE_SECONDS)
        await exit_of(process)
        tasks.cancel_scope.cancel()
    return process.returncode is not None
