"""The whole home at once: every problem in it, and the most that each job can spend."""

import os
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from msgspec import Struct

from cron_runner.config.errors import Problem, collected_in, require_no_faults, sorted_problems
from cron_runner.config.home import Home
from cron_runner.config.importers.packages import load_package
from cron_runner.config.importers.strays import unread_jobs
from cron_runner.config.items import listed_items
from cron_runner.config.parse.nodes import Node
from cron_runner.config.plan import Draft, Plan, draft_plan, server_resolver, shared_terms
from cron_runner.config.resolve.layers import ServerResolver
from cron_runner.config.resolve.providers import KEY_VARIABLES
from cron_runner.config.schema.jobs import Job
from cron_runner.config.task import Task
from cron_runner.config.variables import REFERENCE, Variables, names_in
from cron_runner.spend.amounts import ZERO
from cron_runner.spend.arguments import prepare
from cron_runner.spend.budgets import Budget, max_per_month, max_per_run
from cron_runner.spend.prices import Unpriced
from cron_runner.spend.schema import ANY
from cron_runner.spend.terms import MODEL, Terms


class Review(Struct):
    plans: list[Plan]
    usable: list[Plan]
    """Those that lack a variable or a package at most."""
    errors: list[Problem]
    warnings: list[str]
    tasks: dict[str, list[Task]]
    """By job, the task of each item, or the run's one. A job is left out if only a run can tell."""


def review(home: Home) -> Review:
    """Plan every job, and sort all problems into errors and warnings."""
    drafts = [draft_plan(home, job if job.has_task else job.as_gate()) for job in home.jobs()]
    plans = [draft.plan for draft in drafts]
    tasks = _tasks_of(home, drafts)
    usable = [draft.plan for draft in drafts if all(each.is_missing for each in draft.problems)]
    needed = [each for draft in drafts if draft.plan.job.entry.enabled for each in draft.problems]
    others = [*home.problems, *(each for draft in drafts for each in draft.problems)]
    skipped = [error for plan in plans for error in plan.skipped.values()]
    with collected_in(others):
        shared = home.catalog.select(Node(None, home.node.place), server_resolver(home))
        others += shared.problems
        skipped += shared.skipped.values()
    others += [each for error in skipped for each in error.problems]
    errors = {*needed, *(each for each in others if not each.is_missing)}
    harmless = sorted_problems(
        each for each in [*others, *home.catalog.warnings] if each not in errors
    )
    notes = [
        f"job '{plan.job.name}': {note}"
        for plan in plans
        for server in plan.servers.values()
        for note in server.warnings
    ]
    notes += [
        f"job '{plan.job.name}' has no `prompt` or `steps`, so only `cron-runner gate` can use it"
        for plan in usable
        if plan.job.is_gate
    ]
    notes += [str(problem) for plan in usable for problem in plan.tasks.unrendered()]
    notes += [str(problem) for plan in plans for problem in _unexpanded(plan.job)]
    notes += [note for plan in usable for note in _unlimited(plan)]
    read = [*home.catalog.included, *(path for paths in home.job_files.values() for path in paths)]
    notes += map(str, unread_jobs(home.path, read, home.job_files))
    warnings = [*map(str, harmless), *notes]
    return Review(plans, usable, sorted_problems(sorted(errors, key=str)), warnings, tasks)


def _unexpanded(job: Job) -> Iterator[Problem]:
    """Yield a warning for each `${VAR}` that would be sent as it stands."""
    roots = [step["arguments"] for step in job.node["steps"].listed]
    for root in job.node["prompt"], *roots:
        remedy = "declare it under `inputs`, and write {{ NAME }}"
        if root in roots:
            remedy += ", or set it in the server's `arguments`, where they do"
        for node in root.walk():
            if isinstance(node.value, str) and (found := list(REFERENCE.finditer(node.value))):
                shown = ", ".join(dict.fromkeys(f"${{{each['name']}}}" for each in found))
                yield node.problem(f"variables do not expand here, so {shown} stays text; {remedy}")


def _unlimited(plan: Plan) -> Iterator[str]:
    for terms in _paid_terms(plan):
        if not terms.limit and not any(budget.covers(terms) for budget in plan.budgets):
            yield (
                f"job '{plan.job.name}': '{terms.server}' has prices, but no limit or budget "
                "covers it; set its `spend_limit`, or add `budgets`"
            )


def _paid_terms(plan: Plan) -> list[Terms]:
    has_paid_model = not all(each.is_free for each in plan.models)
    terms = plan.terms.values()
    return [each for each in terms if each.is_priced or (each.server == MODEL and has_paid_model)]


def _tasks_of(home: Home, drafts: list[Draft]) -> dict[str, list[Task]]:
    """Fill in each job's templates for each of its items. What fails joins its draft's problems."""
    tasks = {}
    for draft in drafts:
        job, maker = draft.plan.job, draft.plan.tasks
        with collected_in(draft.problems):
            items = listed_items(job, home.path) if job.entry.for_each else [None]
            is_whole = all(each.is_missing for each in draft.problems) and maker.has_all_inputs
            if items is not None and is_whole:
                tasks[job.name] = [maker.task(item) for item in items]
    return tasks


def worst_cases(plan: Plan, tasks: Sequence[Task] | None, now: datetime) -> list[dict[str, Any]]:
    """Return the most that the job can spend on each paid server. None means unbounded."""
    schedule = plan.job.written_schedule  # so that the cost is known before the job is enabled
    runs = schedule.max_runs_per_month(now) if schedule else 0
    cases, count = [], None if plan.job.entry.for_each else 1
    if tasks is not None:
        count = len(tasks)
    for terms in _paid_terms(plan):
        declared = None
        if plan.steps and tasks is not None:
            declared = sum((_sum_of_steps(plan, task, terms) for task in tasks), ZERO)
        per_run = max_per_run(terms, plan.budgets, declared, count)
        per_month = max_per_month(terms, plan.budgets, per_run, runs) if runs else ZERO
        cases.append(
            {"job": plan.job.name, "server": terms.server, "unit": terms.unit}
            | {"per_run": per_run, "runs_per_month": runs, "per_month": per_month}
        )
    return cases


def _sum_of_steps(plan: Plan, task: Task, terms: Terms) -> Decimal:
    total = ZERO
    for step, written in zip(plan.steps, task.arguments, strict=True):
        server, _, tool = step.tool.partition("/")
        if server == terms.server:
            arguments = prepare(written, terms.forced.get(tool, {}), ANY)
            try:
                total += terms.price_of(tool).quote(arguments).cost
            except Unpriced:
                break  # the run is refused here
    return total


def all_budgets(home: Home) -> Iterator[Budget]:
    """Yield every budget, or raise for a file with errors: a list that lacks one would mislead."""
    jobs = [job for job in home.jobs() if not job.node["budgets"].is_unset]
    require_no_faults([*home.problems, *(each for job in jobs for each in job.problems)])
    return readable_budgets(home, jobs)


def readable_budgets(home: Home, jobs: Iterable[Job]) -> Iterator[Budget]:
    """Yield the shared budgets, and then each job's own."""
    shared = shared_terms(home) if home.entry.budgets else {}
    for entry in home.entry.budgets:
        yield entry.budget(home.zone, None, shared)
    for job in jobs:
        if job.entry.budgets:
            yield from (each for each in draft_plan(home, job).plan.budgets if each.job)


def review_package(folder: Path) -> dict[str, Any]:
    """Return a package's prices, limits and problems, as `plugins validate` shows them."""
    package = load_package(folder, folder / "data")
    resolver = ServerResolver(folder, Variables(Path(os.devnull)), KEY_VARIABLES)
    servers, problems = {}, list[Problem]()
    for name, layer in package.servers.items():
        with collected_in(problems):
            server = resolver.resolve(name, [layer])
            terms = server.terms
            servers[name] = {
                "trust": server.entry.trust,
                "variables": sorted(names_in(layer.node["env"]) - layer.context.keys()),
                "prices": {
                    tool: price.describe(terms.unit) for tool, price in terms.prices.items()
                },
                "spend_limit": terms.limit,
                "unit": terms.unit,
            }
    warnings, errors = list(map(str, package.warnings)), list(map(str, sorted_problems(problems)))
    return {"name": package.name, "servers": servers, "warnings": warnings, "errors": errors}
