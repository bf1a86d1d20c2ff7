"""What a job does around its agent: `precheck` and `context_from` before, and `verify` after."""

import subprocess
from pathlib import Path
from typing import IO

import anyio

from cron_runner.config.schema.jobs import Job
from cron_runner.processes.group import Process, Processes, exit_of
from cron_runner.processes.output import Output
from cron_runner.redaction import Secrets
from cron_runner.result import StopRun
from cron_runner.store import runs
from cron_runner.store.database import Store

SECONDS = 60
MAX_BYTES = 2**20


async def precheck(command: str, home: Path, processes: Processes, secrets: Secrets) -> str:
    """Run the command in the home, and return what it printed."""
    shell = _start(command, home, processes, subprocess.DEVNULL)
    findings = Output(shell.stdout, MAX_BYTES, on_overflow=shell.kill)
    error = await _wait("precheck", shell, secrets)
    text = findings.text().strip()
    if findings.overflowed:
        error = f"precheck printed over {MAX_BYTES // 2**20} MiB; make it say less"
    if error:
        raise StopRun("failed", error)
    return secrets.scrub(text)


def earlier_answers(job: Job, store: Store) -> list[str]:
    """Return a paragraph for each answer that `context_from` asks for, oldest first."""
    return [
        f"The answer of job '{source}' on {run.started.astimezone(job.zone):%F %R}:\n{run.answer}"
        for source in job.entry.context_from
        for run in reversed(runs.last_answers(store, source, job.entry.context_runs))
    ]


async def verify(command: str, answer: Path, processes: Processes, secrets: Secrets) -> str | None:
    """Run the command in the run's folder, on the answer. Return the error, if it fails."""
    with answer.open("rb") as stdin:
        shell = _start(command, answer.parent, processes, stdin)
    Output(shell.stdout)
    return await _wait("verify", shell, secrets)


def _start(command: str, cwd: Path, processes: Processes, stdin: IO[bytes] | int) -> Process:
    return processes.spawn(["/bin/sh", "-c", command], cwd, {}, sandboxed=False, stdin=stdin)


async def _wait(name: str, shell: Process, secrets: Secrets) -> str | None:
    stderr = Output(shell.stderr)
    with anyio.move_on_after(SECONDS):
        if not (code := await exit_of(shell)):
            return None
        last_lines = stderr.last_lines(secrets)
        return f"{name} exited with code {code}" + (f":\n{last_lines}" if last_lines else "")
    return f"{name} took over {SECONDS} s"
