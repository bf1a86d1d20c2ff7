"""The whole of a run, from top to bottom."""

from contextlib import closing

import anyio
from msgspec.structs import replace

from cron_runner.agents.folder import RunFolder
from cron_runner.config.plan import draft_plan
from cron_runner.config.schema.jobs import Job
from cron_runner.notify import Notifier
from cron_runner.processes.access import require_startable, sandbox_for
from cron_runner.processes.group import Processes
from cron_runner.result import RunResult
from cron_runner.run import hooks
from cron_runner.run.claim import Claim, RunRequest
from cron_runner.run.deadline import Deadline
from cron_runner.run.resume import read_history
from cron_runner.run.run import Run
from cron_runner.servers.launch import launch_all
from cron_runner.state.directory import StateDir


def execute(
    state: StateDir,
    job: Job,
    request: RunRequest,
    claim: Claim,
    notifier: Notifier,
    deadline: Deadline,
) -> RunResult:
    """Do a claimed run. However it goes, it logs one `run_started` and one `run_finished`."""
    with Run(state, job, request, claim, notifier) as run:
        if claim.result:
            run.log_start()
        run.result = claim.result or anyio.run(_work, run, state, request, deadline)
    return run.result


async def _work(run: Run, state: StateDir, request: RunRequest, deadline: Deadline) -> RunResult:
    home, secrets = state.home, state.secrets
    draft = draft_plan(home, run.job, request.overrides)
    history = read_history(state, request.continues)
    meter = run.start(draft.plan, history)
    with (
        closing(meter),
        closing(RunFolder(state.runs / run.id, secrets, history, draft.plan.max_saved)) as folder,
    ):
        folder.note_start(draft.plan, request.overrides, home.variables)
        plan = draft.validated()
        require_startable(plan)
        writable = [*folder.file_folders, *([folder.agent_folder] if plan.agent else [])]
        sandbox = sandbox_for(home, plan, writable)
        with closing(Processes(run.id, sandbox)) as processes, deadline.enforced():
            context = hooks.earlier_answers(plan.job, state.store)
            if (command := plan.job.entry.precheck) and not history.has_begun:
                if not (findings := await hooks.precheck(command, home.path, processes, secrets)):
                    return RunResult("skipped", "the precheck found nothing to do")
                context.insert(0, f"What the job's precheck found:\n{findings}")

            launched = launch_all(plan.servers.values(), processes)
            # Importing mcp takes as long as most servers take to start, so the two overlap.
            from cron_runner.agents.agent import agent_for
            from cron_runner.gateway.gateway import Gateway

            agent = agent_for(
                plan,
                folder,
                context,
                processes,
                request.client,
                is_by_hand=not request.is_scheduled,
            )
            progress = request.on_progress
            async with Gateway.open(plan, launched, meter, run.log, secrets, progress) as gateway:
                result = await agent.run(gateway)

            result = run.judge(replace(result, answer=secrets.scrub(result.answer)))
            answer_file = folder.save_answer(result.answer)
            if (command := plan.job.entry.verify) and result.status == "ok":
                error = await hooks.verify(command, answer_file, processes, secrets)
                result = replace(result, status="failed" if error else "ok", error=error)
    return result
