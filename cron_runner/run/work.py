"""The job itself, in order: precheck, servers, the agent, verify."""

import gc
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import anyio
from pydantic import BaseModel

from cron_runner.processes.access import sandbox_for
from cron_runner.processes.group import Processes
from cron_runner.processes.sandbox import UNAVAILABLE, is_available
from cron_runner.result import Ending
from cron_runner.run import hooks as checks
from cron_runner.run.context import Run
from cron_runner.run.deadline import StopSignals
from cron_runner.servers.launch import launch_all


def work(run: Run, signals: StopSignals) -> Ending:
    sandbox = sandbox_for(run.record.state.home, run.plan, run.folder.file_folders)
    with closing(Processes(run.record.run_id, sandbox)) as processes:
        return anyio.run(_work, run, processes, signals)


async def _work(run: Run, processes: Processes, signals: StopSignals) -> Ending:
    entry, home = run.plan.job.entry, run.record.state.home
    with signals.cancelling():
        findings = ""
        if entry.precheck and not run.folder.past.has_begun:
            findings = await checks.precheck(entry.precheck, home, processes)
            if not findings:
                return Ending("skipped", "the precheck found nothing to do")
        servers = run.plan.selection.servers.values()
        if not is_available() and any(
            each.entry.command and each.entry.sandbox for each in servers
        ):
            run.record.log.warning("sandbox_unavailable", message=UNAVAILABLE)
        launched = launch_all(servers, processes)
        # Importing mcp takes as long as most servers take to start, so the two overlap.
        with _importing_quickly():
            from cron_runner.run.agent import run_agent
        ending = await run_agent(run, launched, findings)
        ending = replace(ending, answer=home.variables.secrets.scrub(ending.answer))
        answer = run.folder.save_answer(ending.answer)
        receipt = run.record.receipt
        is_good = ending.status == "ok" and not (receipt.refusals or receipt.limits_passed)
        if entry.verify and is_good:
            fault = await checks.verify(entry.verify, answer, home, processes)
            ending = replace(ending, status="failed", error=fault) if fault else ending
    return ending


@contextmanager
def _importing_quickly() -> Iterator[None]:
    """mcp defines hundreds of models, and a run uses a dozen: let each be built when first used."""
    BaseModel.model_config["defer_build"] = True
    try:
        yield
    finally:
        del BaseModel.model_config["defer_build"]
        gc.freeze()  # what was imported lives until the end, so spare the collector the search
        gc.enable()
