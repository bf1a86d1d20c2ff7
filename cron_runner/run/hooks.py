"""A job's own shell commands: `precheck` before it, and `verify` after."""

import subprocess
from pathlib import Path

import anyio

from cron_runner.config.home import Home
from cron_runner.processes.group import Process, Processes, exit_of
from cron_runner.processes.output import Output
from cron_runner.result import Stop

SECONDS = 60
MOST_BYTES = 2**20


async def precheck(command: str, home: Home, processes: Processes) -> str:
    shell = processes.spawn(
        ["/bin/sh", "-c", command], home.path, {}, sandboxed=False, stdin=subprocess.DEVNULL
    )
    findings = Output(shell.stdout, MOST_BYTES, on_overflow=shell.kill)
    fault = await _fault("precheck", shell, home)
    text = findings.text().strip()
    if findings.overflowed:
        fault = f"precheck printed over {MOST_BYTES // 2**20} MiB; make it say less"
    if fault:
        raise Stop("failed", fault)
    return home.variables.secrets.scrub(text)


async def verify(command: str, answer: Path, home: Home, processes: Processes) -> str | None:
    """What is wrong, if anything."""
    with answer.open("rb") as stdin:
        shell = processes.spawn(
            ["/bin/sh", "-c", command], answer.parent, {}, sandboxed=False, stdin=stdin
        )
    Output(shell.stdout)
    return await _fault("verify", shell, home)


async def _fault(name: str, shell: Process, home: Home) -> str | None:
    complaints = Output(shell.stderr)
    with anyio.move_on_after(SECONDS):
        if not (code := await exit_of(shell)):
            return None
        last_lines = complaints.last_lines(home.variables.secrets)
        return f"{name} exited with code {code}" + (f":\n{last_lines}" if last_lines else "")
    return f"{name} took over {SECONDS} s"
