"""What a job does around its agent: its shell commands, and `context_from`."""

import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import IO

import anyio
from msgspec import Struct

from cron_runner.config.items import Item, listed_items, printed_items
from cron_runner.config.parse import rows
from cron_runner.config.schema.jobs import Job
from cron_runner.processes.group import Process, Processes, exit_of
from cron_runner.processes.output import Output
from cron_runner.redaction import Secrets
from cron_runner.result import StopRun
from cron_runner.store import runs
from cron_runner.store.database import Store

SECONDS = 60
MAX_BYTES = 2**20

Env = Mapping[str, str]


class Hooks(Struct, frozen=True):
    """The job's shell commands. They are the operator's own, so they run outside the sandbox."""

    job: Job
    home: Path
    processes: Processes
    secrets: Secrets

    async def precheck(self, command: str, env: Env) -> str:
        """Run the command in the home, and return what it printed."""
        return self.secrets.scrub(await self._printed("precheck", command, env, MAX_BYTES)).strip()

    async def items(self, env: Env) -> list[Item]:
        """Return the job's items, from its list, its file or its command."""
        source = self.job.entry.for_each
        if source and source.command:
            text = await self._printed("for_each.command", source.command, env, rows.MAX_BYTES)
            return printed_items(self.job, text)
        return listed_items(self.job, self.home) or []

    async def verify(self, command: str, answer: Path, cwd: Path, env: Env) -> str | None:
        """Run the command on the answer. Return the error, if it fails."""
        with answer.open("rb") as stdin:
            shell = self._start(command, cwd, env, stdin)
        Output(shell.stdout)
        return await self._wait("verify", shell)

    async def _printed(self, name: str, command: str, env: Env, max_bytes: int) -> str:
        shell = self._start(command, self.home, env, subprocess.DEVNULL)
        stdout = Output(shell.stdout, max_bytes, on_overflow=shell.kill)
        error = await self._wait(name, shell)
        text = stdout.text()
        if stdout.overflowed:
            error = f"{name} printed over {max_bytes // 2**20} MiB; make it say less"
        if error:
            raise StopRun("failed", error)
        return text

    def _start(self, command: str, cwd: Path, env: Env, stdin: IO[bytes] | int) -> Process:
        argv = ["/bin/sh", "-c", command]
        return self.processes.spawn(argv, cwd, env, sandboxed=False, stdin=stdin)

    async def _wait(self, name: str, shell: Process) -> str | None:
        stderr = Output(shell.stderr)
        with anyio.move_on_after(SECONDS):
            if not (code := await exit_of(shell)):
                return None
            last_lines = stderr.last_lines(self.secrets)
            return f"{name} exited with code {code}" + (f":\n{last_lines}" if last_lines else "")
        await self.processes.end(shell)
        return f"{name} took over {SECONDS} s"


def earlier_answers(job: Job, store: Store) -> list[str]:
    """Return a paragraph for each answer that `context_from` asks for, oldest first."""
    paragraphs = []
    for source in job.entry.context_from:
        for run in reversed(runs.last_answers(store, source, job.entry.context_runs)):
            head = f"The answer of job '{source}' on {run.started.astimezone(job.zone):%F %R}"
            if run.status == "refused":
                head += " (partial: a call was refused, so some of its work was left undone)"
            paragraphs.append(f"{head}:\n{run.answer}")
    return paragraphs
