"""`--dry-run`: reports whether each tool would be allowed, without calling it."""

from contextlib import closing
from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from cron_runner.config.plan import KnownTerms, Plan
from cron_runner.gateway.servers import Servers, connect
from cron_runner.gateway.tools import Tool, by_alias
from cron_runner.log.events import new_run_id
from cron_runner.models import chat
from cron_runner.models.conversation import definition
from cron_runner.processes.access import require_startable, sandbox_for
from cron_runner.processes.group import Processes
from cron_runner.servers.launch import launch_all
from cron_runner.spend.arguments import prepare
from cron_runner.spend.budgets import BudgetStatus
from cron_runner.spend.calls import Call, Refusal
from cron_runner.spend.gate import Gate
from cron_runner.spend.json_values import look_up
from cron_runner.spend.ledger import open_ledger
from cron_runner.spend.spelling import suggestion
from cron_runner.state.directory import StateDir
from cron_runner.store.charges import Charges


class ToolRow(Struct, frozen=True):
    server: str
    tool: str
    offered_as: str
    price: str
    gate: str
    """The gate's verdict on a first call with no arguments."""
    definition_bytes: int


async def list_tools(state: StateDir, plan: Plan) -> Servers:
    """Connect to the job's servers, just long enough to learn their tools."""
    with closing(Processes(new_run_id(), sandbox_for(state.home, plan))) as processes:
        launched = launch_all(plan.servers.values(), processes)
        async with connect(plan, launched, state.secrets) as servers:
            pass
    servers.require_usable()
    return servers


def skip_warnings(plan: Plan, servers: Servers) -> list[str]:
    skipped = {**plan.skipped, **servers.failures}
    return [f"'{name}' is skipped: {why}" for name, why in skipped.items()]


async def dry_run(state: StateDir, plan: Plan) -> tuple[list[ToolRow], list[str]]:
    """Connect to the job's servers. Return a row for each tool, and the warnings."""
    require_startable(plan)
    state.replay.catch_up()
    charges, now = Charges(state.store, KnownTerms(state.home, plan).usd_rate), datetime.now(UTC)
    budgets = [charges.standing(budget, now) for budget in state.in_budget_zone(plan.budgets)]
    servers = await list_tools(state, plan)
    offered = by_alias(servers.tools, for_a_program=bool(plan.agent or plan.job.is_gate))
    rows = [_row(plan, alias, tool, budgets) for alias, tool in offered.items()]
    warnings = skip_warnings(plan, servers)
    warnings += [f"{name}/{tool} is left out: {why}" for name, tool, why in servers.left_out()]
    for name, key, _ in servers.unmatched_keys():
        hint = suggestion(key, servers.connections[name].listing.names)
        warnings.append(f"'{name}' has no tool '{key}'{hint}")
    warnings += [warning for server in plan.servers.values() for warning in server.warnings]
    warnings += [f"{t.name} is refused: {t.rule.fault}" for t in servers.tools if t.rule.fault]
    return rows, [state.secrets.scrub(warning) for warning in warnings]


def _row(plan: Plan, alias: str, tool: Tool, budgets: list[BudgetStatus]) -> ToolRow:
    rule, times = tool.rule, tool.rule.price.times
    arguments = prepare({}, rule.forced, rule.schema)
    gate = Gate(plan.terms, open_ledger(plan.terms.values(), {}))
    verdict = "allowed"
    if isinstance(refusal := gate.check(Call("", rule, arguments), budgets), Refusal):
        verdict = f"refused: {refusal.reason}"
        if times and look_up(arguments, times.argument) is None and rule.trusted and not rule.fault:
            verdict += f" without {times.argument}"
    price = "free" if rule.price.is_free else rule.price.describe(plan.terms[rule.server].unit)
    wire = definition(plan.model, tool.spec(alias)) if plan.model else chat.tool(tool.spec(alias))
    return ToolRow(rule.server, rule.tool, alias, price, verdict, len(msgspec.json.encode(wire)))
