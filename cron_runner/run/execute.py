"""The whole of a run, from top to bottom."""

from contextlib import closing

import anyio

from cron_runner.agents.files import RunFiles
from cron_runner.agents.folder import RunFolder
from cron_runner.config.plan import draft_plan
from cron_runner.config.schema.jobs import Job
from cron_runner.notify.notifier import Notifier
from cron_runner.processes.access import require_startable, sandbox_for
from cron_runner.processes.group import Processes
from cron_runner.result import RunResult
from cron_runner.run.backlog import Backlog
from cron_runner.run.batch import Batch
from cron_runner.run.claim import Claim, RunRequest
from cron_runner.run.deadline import Deadline
from cron_runner.run.hooks import Hooks, earlier_answers
from cron_runner.run.output import prepare_output
from cron_runner.run.resume import read_history
from cron_runner.run.run import Run
from cron_runner.run.worker import Worker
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
    home, job, secrets = state.home, run.job, state.secrets
    draft = draft_plan(home, job, request.overrides)
    history = read_history(state, request.continues)
    meter = run.start(draft.plan, history)
    with (
        closing(meter),
        closing(RunFiles(state.runs / run.id, secrets, draft.plan.max_saved)) as files,
        closing(RunFolder(state.runs / run.id, files, history)) as folder,
    ):
        folder.note_start(draft.plan, request.overrides, home.variables)
        plan = draft.validated()
        plan.tasks.require_inputs()
        require_startable(plan)
        backlog = Backlog(state, job, run.chain) if job.entry.for_each else None
        writable = [*folder.file_folders, *(backlog.file_folders if backlog else ())]
        sandbox = sandbox_for(home, plan, writable + ([files.agent_folder] if plan.agent else []))
        prepare_output(plan, home.work_dir(job.name), sandbox)
        with closing(Processes(run.id, sandbox)) as processes, deadline.enforced():
            hooks = Hooks(job, home.path, processes, secrets)
            context = earlier_answers(job, state.store)
            if (command := job.entry.precheck) and not history.has_begun:
                if not (findings := await hooks.precheck(command, plan.tasks.env)):
                    return RunResult("skipped", "the precheck found nothing to do")
                context.insert(0, f"What the job's precheck found:\n{findings}")
            worker = Worker(plan, request, meter, run.log, hooks, sandbox, context)
            if backlog:
                items = await hooks.items(plan.tasks.env)
                return await Batch(run, worker, backlog, folder).work_through(items)
            task = plan.tasks.task()
            async with worker.gateway() as gateway:
                result = await worker.attempt(task, folder, gateway)
            return await worker.conclude(task, folder, run.judge(result))
