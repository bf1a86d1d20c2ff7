"""The job itself, in order: precheck, servers, the agent, verify."""

import gc
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import anyio
from pydantic import BaseModel

from cron_runner.ending import Ending
from cron_runner.run import checks
from cron_runner.run.context import Run
from cron_runner.run.signals import StopSignals
from cron_runner.servers.processes import Processes


def work(run: Run, signals: StopSignals) -> Ending:
    with closing(Processes(run.record.run_id)) as processes:
        return anyio.run(_work, run, processes, signals)


async def _work(run: Run, processes: Processes, signals: StopSignals) -> Ending:
    entry, home = run.plan.job.entry, run.record.state.home
    with signals.cancelling():
        findings = ""
        if entry.precheck and not run.folder.past.has_begun:
            findings = await checks.precheck(entry.precheck, home, processes)
            if not findings:
                return Ending("skipped", "the precheck found nothing to do")
        launched = processes.launch_all(run.plan.selection.servers.values())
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
