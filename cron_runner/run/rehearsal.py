"""`--dry-run`: connects, and asks a gate whose books are blank about each tool. It calls none."""

import os
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import anyio
import msgspec

from cron_runner.config.plan import Plan
from cron_runner.models import chat
from cron_runner.models.conversation import definition
from cron_runner.run.agent import require_usable
from cron_runner.run.roster import Roster, connected
from cron_runner.run.state import State
from cron_runner.run.toolbox import Tool, gather_tools
from cron_runner.servers.processes import Processes
from cron_runner.spend.budgets import Standing
from cron_runner.spend.calls import Call, Charge, Refusal
from cron_runner.spend.gate import Gate
from cron_runner.spend.ledger import open_ledger
from cron_runner.spend.prices import Quote, look_up
from cron_runner.spend.terms import with_forced
from cron_runner.store.charges import Charges


@dataclass(frozen=True)
class Rehearsal:
    tools: list[dict[str, Any]]
    warnings: list[str]


class _BlankBooks:
    def __init__(self, plan: Plan, standings: list[Standing]) -> None:
        self._plan = plan
        self._standings = standings

    def charge(self, call: Call, quote: Quote) -> datetime | Standing:
        terms = self._plan.terms[call.rule.server]
        crossed = (each.crossed_by(quote.cost, terms) for each in self._standings)
        return next(filter(None, crossed), datetime.now(UTC))

    def settle(self, charge: Charge, difference: Decimal, reported: Decimal) -> None:
        raise AssertionError("nothing is sent, so nothing settles")


def rehearse(state: State, plan: Plan) -> Rehearsal:
    plan.require_sound()
    charges, now = Charges(state.store, plan.budgeted_terms), datetime.now(UTC)
    books = _BlankBooks(plan, [charges.standing(budget, now) for budget in plan.budgets])
    with closing(Processes(os.urandom(8).hex())) as processes:
        roster, tools = anyio.run(_list_tools, state, plan, processes)
    roster.require_enough()
    require_usable(plan, tools)
    warnings = [state.secrets.scrub(each) for each in _warnings(plan, roster)]
    return Rehearsal([_describe(plan, tool, books) for tool in tools.values()], warnings)


async def _list_tools(
    state: State, plan: Plan, processes: Processes
) -> tuple[Roster, dict[str, Tool]]:
    launched = processes.launch_all(plan.selection.servers.values())
    async with connected(plan.selection, launched, state.secrets) as roster:
        return roster, gather_tools(plan, roster.connections)


def _describe(plan: Plan, tool: Tool, books: _BlankBooks) -> dict[str, Any]:
    rule, times = tool.rule, tool.rule.price.times
    arguments = with_forced({}, rule.forced)
    depends = times and look_up(arguments, times.argument) is None
    verdict = Gate(open_ledger(plan.terms.values(), {}), books).admit(Call("", rule, arguments))
    gate = f"refused: {verdict.reason}" if isinstance(verdict, Refusal) else "allowed"
    if times and depends and isinstance(verdict, Refusal) and rule.trusted and not rule.stray_key:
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
