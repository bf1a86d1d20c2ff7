"""`--dry-run`: connects, and asks a gate whose books are blank about each tool. It calls none."""

import os
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import anyio
import msgspec

from cron_runner.config.known_terms import KnownTerms
from cron_runner.config.plan import Plan
from cron_runner.gateway.servers import Roster, connected
from cron_runner.gateway.tools import Tool, gather_tools
from cron_runner.models import chat
from cron_runner.models.conversation import definition
from cron_runner.processes.access import sandbox_for
from cron_runner.processes.group import Processes
from cron_runner.run.agent import require_usable
from cron_runner.servers.launch import launch_all
from cron_runner.spend.arguments import prepare
from cron_runner.spend.budgets import Standing
from cron_runner.spend.calls import Call, Refusal
from cron_runner.spend.gate import Gate
from cron_runner.spend.ledger import open_ledger
from cron_runner.spend.prices import look_up
from cron_runner.state.directory import State
from cron_runner.store.charges import Charges


@dataclass(frozen=True)
class Rehearsal:
    tools: list[dict[str, Any]]
    warnings: list[str]


def rehearse(state: State, plan: Plan) -> Rehearsal:
    plan.require_sound()
    state.replay.catch_up()
    charges, now = Charges(state.store, KnownTerms(state.home, plan).usd_rate), datetime.now(UTC)
    budgets = [charges.standing(budget, now) for budget in state.in_budget_zone(plan.budgets)]
    with closing(Processes(os.urandom(8).hex(), sandbox_for(state.home, plan))) as processes:
        roster, tools = anyio.run(_list_tools, state, plan, processes)
    roster.require_enough()
    require_usable(plan, tools)
    warnings = [state.secrets.scrub(each) for each in _warnings(plan, roster)]
    warnings += [
        f"{tool.rule.server}/{tool.rule.tool} is refused: {tool.rule.fault}"
        for tool in tools.values()
        if tool.rule.fault
    ]
    return Rehearsal([_describe(plan, tool, budgets) for tool in tools.values()], warnings)


async def _list_tools(
    state: State, plan: Plan, processes: Processes
) -> tuple[Roster, dict[str, Tool]]:
    launched = launch_all(plan.selection.servers.values(), processes)
    async with connected(plan.selection, launched, state.secrets) as roster:
        return roster, gather_tools(plan, roster.connections, state.secrets)


def _describe(plan: Plan, tool: Tool, budgets: list[Standing]) -> dict[str, Any]:
    rule, times = tool.rule, tool.rule.price.times
    arguments = prepare({}, rule.forced, rule.schema)
    depends = times and look_up(arguments, times.argument) is None
    verdict = Gate(plan.terms, open_ledger(plan.terms.values(), {})).check(
        Call("", rule, arguments), budgets
    )
    gate = f"refused: {verdict.reason}" if isinstance(verdict, Refusal) else "allowed"
    if times and depends and isinstance(verdict, Refusal) and rule.trusted and not rule.fault:
        gate += f" without {times.argument}"
    wire = definition(plan.model, tool.spec) if plan.model else chat.tool(tool.spec)
    return {
        "server": rule.server,
        "tool": rule.tool,
        "offered_as": tool.spec.name,
        "price": "free"
        if rule.price.is_free
        else rule.price.describe(plan.terms[rule.server].unit),
        "gate": gate,
        "definition_bytes": len(msgspec.json.encode(wire)),
    }


def _warnings(plan: Plan, roster: Roster) -> list[str]:
    skipped = {**plan.selection.skipped, **roster.failures}
    warnings = [f"'{name}' is skipped: {why}" for name, why in skipped.items()]
    for name, connection in roster.connections.items():
        for key, nearest in plan.terms[name].unmatched(connection.tools).items():
            warnings.append(f"'{name}' has no tool '{key}'; did you mean `{nearest}`?")
    return warnings + [
        each for server in plan.selection.servers.values() for each in server.warnings
    ]
