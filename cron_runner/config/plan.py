"""All that one run needs from the files, with every layer applied."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property, partial

from msgspec import Struct
from msgspec.structs import replace

from cron_runner.config.catalog import Selection
from cron_runner.config.errors import COMMAND_LINE, ConfigError, Place, Problem, collected_in
from cron_runner.config.home import Home
from cron_runner.config.importers import hermes
from cron_runner.config.parse.nodes import Node
from cron_runner.config.resolve.agent import AgentProgram, check_agent, resolve_agent
from cron_runner.config.resolve.layers import ServerResolver
from cron_runner.config.resolve.model import Model, resolve_model
from cron_runner.config.resolve.providers import KEY_VARIABLES, PROVIDERS
from cron_runner.config.schema.budgets import coverage_problems, server_problems
from cron_runner.config.schema.jobs import NO_TASK, Job, Overrides, Step
from cron_runner.config.schema.servers import Program, Server
from cron_runner.config.task import Tasks
from cron_runner.spend.amounts import ZERO
from cron_runner.spend.budgets import Budget
from cron_runner.spend.spelling import suggestion
from cron_runner.spend.terms import MODEL, Terms


class Plan(Struct, frozen=True):
    """A job with all that it needs. A run gets one only from `Draft.validated`."""

    job: Job
    servers: Mapping[str, Server]
    skipped: Mapping[str, ConfigError]
    """The servers that could not be loaded, and that the job can do without."""
    model: Model | None
    """None where the run meters no tokens, as in a job that runs its steps."""
    agent: AgentProgram | None
    terms: Mapping[str, Terms]
    """By server, the model among them."""
    budgets: Sequence[Budget]
    max_saved: int
    tasks: Tasks

    @property
    def names_its_servers(self) -> bool:
        """Whether the job lists its servers, and so needs every one of them."""
        return not self.job.node["mcp_servers"].is_unset

    @property
    def models(self) -> list[Model]:
        """The job's model, and then its fallbacks."""
        return [self.model, *self.model.fallbacks] if self.model else []

    @property
    def programs(self) -> list[Program]:
        """The stdio servers and the agent."""
        servers = [server for server in self.servers.values() if server.entry.command]
        return [*servers, self.agent] if self.agent else [*servers]

    @property
    def has_unmetered_tokens(self) -> bool:
        return bool(self.agent and self.agent.entry.login)

    @property
    def steps(self) -> Sequence[Step]:
        return () if self.model else self.job.entry.steps

    @property
    def limits(self) -> dict[str, dict[str, object]]:
        """Each server's limit, as the log gives it."""
        terms = self.terms.values()
        return {each.server: {"spend_limit": each.limit, "unit": each.unit} for each in terms}


class Draft(Struct, frozen=True):
    """A plan as far as the files allow, so that even a broken job can be checked and logged."""

    plan: Plan
    problems: list[Problem]

    def validated(self) -> Plan:
        if self.problems:
            raise ConfigError(*self.problems)
        return self.plan


def draft_plan(home: Home, job: Job, overrides: Overrides | None = None) -> Draft:
    """Apply every layer to a job, and gather all that is wrong with it."""
    overrides = overrides or Overrides()
    own_notices = not job.node["notify"].is_unset
    problems = [p for p in home.problems if not (own_notices and p.place.key.startswith("notify"))]
    problems += job.problems
    selection, model, agent = Selection(), None, None
    if job.node.value:
        resolver = server_resolver(home, job)
        with collected_in(problems):
            selection = home.catalog.select(job.node["mcp_servers"], resolver)
        with collected_in(problems):
            if not job.is_gate and job.node.sets("agent"):
                agent, model = _agent(home, job, overrides, resolver)
            elif not job.is_gate:
                model = _model(home, job, overrides)
    problems += [*selection.problems, *_unknown_references(home, job, selection, model)]
    shared = shared_terms(home) if home.entry.budgets else {}
    budgets = _budgets(home, job, shared, selection, problems)
    terms = selection.terms | ({MODEL: model.terms} if model else {})
    if not problems:
        with collected_in(problems):
            terms |= _new_limits(terms, overrides.spend_limits)
    if model and (terms[MODEL].limit or any(each.covers(model.terms) for each in budgets)):
        problems += [each.unpriced for each in [model, *model.fallbacks] if each.unpriced]
    if agent and agent.entry.login:
        problems += _unmetered_budgets(job, budgets)
    max_saved = job.entry.max_saved or home.entry.max_saved
    tasks = Tasks(job, overrides.inputs, home.work_dir(job.name))
    problems += tasks.problems()
    servers, skipped = selection.servers, selection.skipped
    return Draft(
        Plan(job, servers, skipped, model, agent, terms, budgets, max_saved, tasks), problems
    )


def server_resolver(home: Home, job: Job | None = None) -> ServerResolver:
    job_model = job.node["model"] if job else Node(None, home.node.place)
    keys = KEY_VARIABLES | hermes.key_variables(home.node, job_model)
    work_dir = home.work_dir(job.name) if job else None
    return ServerResolver(
        home.path, home.variables, keys, hermes.approved_tools(home.node), work_dir, home.state_dir
    )


def shared_terms(home: Home) -> dict[str, Terms]:
    """Return the terms of config.yaml's servers, whether or not they could start."""
    terms, resolver = {}, server_resolver(home)
    for name, layers in home.catalog.layers.items():
        with suppress(ConfigError):  # reported to the jobs that use the server
            terms[name] = resolver.terms(name, layers)
    return terms


def _agent(
    home: Home, job: Job, overrides: Overrides, resolver: ServerResolver
) -> tuple[AgentProgram, Model | None]:
    node = job.node["agent"]
    agent = resolve_agent(node, resolver)
    if job.node.sets("steps"):
        raise job.node["steps"].error("a job with an `agent` has no steps; remove one of the two")
    if agent.entry.kind != "command" and not job.node.sets("prompt"):
        raise job.node.error(f"{agent.entry.kind} needs a `prompt`; add one")
    if agent.entry.login:  # only the model's name is needed, and no key
        layer = hermes.model_layer(job.node["model"], home.variables)
        name = overrides.model or str(home.variables.expand(layer["name"]).value or "")
        provider, _, rest = name.partition("/")
        return replace(agent, model_name=rest if provider in PROVIDERS else name), None
    has_model = job.node.sets("model") or home.node.sets("model") or overrides.model
    model = _model(home, job, overrides) if has_model or agent.entry.kind != "command" else None
    check_agent(agent, node, model, resolver)
    return replace(agent, model_name=model.name if model else None), model


def _unmetered_budgets(job: Job, budgets: Sequence[Budget]) -> Iterator[Problem]:
    for budget in budgets:
        if budget.server in (None, MODEL):
            yield job.node["agent"]["login"].problem(
                f"its tokens are not metered, so the budget of {budget.describe()} cannot hold; "
                "give the budget a `server`, or use a key in place of the login"
            )


def _model(home: Home, job: Job, overrides: Overrides) -> Model | None:
    if not job.has_task:
        raise job.node.error(NO_TASK)
    flags = Place(COMMAND_LINE, key="--model")
    chosen = {"name": overrides.model, "base_url": overrides.base_url}
    given = Node({key: Node(text, flags) for key, text in chosen.items() if text} or None, flags)
    if not job.node["steps"].is_unset and job.node["model"].is_unset and given.is_unset:
        return None
    if job.node["prompt"].is_unset and not job.node["steps"].is_unset:
        raise job.node.error("a model needs a `prompt`; add one, or leave the model out")
    written = hermes.default_model(home.node), job.node["model"], given
    layers = [each for each in written if not each.is_unset]
    if not layers:
        remedy = "add `model: PROVIDER/NAME` here or to config.yaml"
        raise job.node.error(f"needs a model; {remedy}", is_missing=True)
    provider_keys = partial(hermes.provider_keys, home.node, home.variables)
    return resolve_model(
        layers, partial(hermes.model_layer, variables=home.variables), provider_keys, home.variables
    )


def _unknown_references(
    home: Home, job: Job, selection: Selection, model: Model | None
) -> Iterator[Problem]:
    servers = [*selection.servers, *selection.skipped]
    for number, step in enumerate(() if model else job.entry.steps):
        name = step.tool.partition("/")[0]
        if name in selection.skipped:
            yield from selection.skipped[name].problems
        elif name not in servers:
            hint = suggestion(name, servers, otherwise="; add it to mcp_servers")
            node = job.node.find(["steps", number, "tool"])
            yield node.problem(f"the job has no server '{name}'{hint}")
    for number, name in enumerate(job.entry.context_from):
        if name != job.name and name not in home.job_files:
            hint = suggestion(name, [job.name, *home.job_files])
            yield job.node.find(["context_from", number]).problem(f"no job '{name}'{hint}")


def _budgets(
    home: Home, job: Job, shared: dict[str, Terms], selection: Selection, problems: list[Problem]
) -> list[Budget]:
    scopes = [
        (home.entry.budgets, home.node, None, shared, home.catalog.layers.keys() - shared.keys()),
        (job.entry.budgets, job.node, job.name, selection.terms, selection.skipped.keys()),
    ]
    budgets = []
    for entries, file, owner, known, broken in scopes:
        for number, entry in enumerate(entries):
            budget, node = entry.budget(home.zone, owner, known), file.find(["budgets", number])
            budgets.append(budget)
            if budget.server not in broken:
                problems += server_problems(budget, node, known)
            for name, server in selection.servers.items():
                problems += coverage_problems(budget, node, server.terms, shared.get(name))
    return budgets


def _new_limits(terms: Mapping[str, Terms], limits: Mapping[str, Decimal]) -> dict[str, Terms]:
    place = Place(COMMAND_LINE, key="--spend-limit")
    for name in limits:
        if name not in terms:
            raise ConfigError.at(place, f"the job has no server '{name}'; it has {list(terms)}")
        if name != MODEL and limits[name] and not terms[name].is_priced:
            raise ConfigError.at(place, f"'{name}' has no prices to limit; give it `tool_costs`")
    return {name: replace(terms[name], limit=limit or None) for name, limit in limits.items()}


class KnownTerms:
    """Looks up a server's terms in any job, whose file is read on first use."""

    def __init__(self, home: Home, *plans: Plan) -> None:
        self._home = home
        self._plans: dict[str, Plan | None] = {plan.job.name: plan for plan in plans}

    def find(self, job: str, server: str) -> Terms | None:
        plan = self._plan(job)
        if plan and server in plan.terms:
            return plan.terms[server]
        return self._shared.get(server)

    def usd_rate(self, job: str, server: str) -> Decimal:
        terms = self.find(job, server)
        return (terms and terms.usd_per_unit) or ZERO

    def has_job(self, job: str) -> bool:
        return bool(self._plans.get(job)) or job in self._home.job_files

    def has_server(self, job: str, server: str) -> bool:
        if server == MODEL or server in self._home.catalog.layers:
            return True
        plan = self._plan(job)
        return bool(plan and (server in plan.terms or server in plan.skipped))

    @cached_property
    def _shared(self) -> dict[str, Terms]:
        return shared_terms(self._home)

    def _plan(self, job: str) -> Plan | None:
        if job not in self._plans:
            self._plans[job] = None
            with suppress(ConfigError):
                if paths := self._home.job_files.get(job):
                    self._plans[job] = draft_plan(self._home, self._home.load(paths)).plan
        return self._plans[job]
