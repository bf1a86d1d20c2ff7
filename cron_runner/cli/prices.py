"""The `prices` command."""

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import groupby
from operator import itemgetter
from typing import Any

import anyio
import click
import msgspec

from cron_runner.audit.observed_prices import ObservedPrices, Seen
from cron_runner.cli import common
from cron_runner.cli.home import complete_job, open_home, open_state
from cron_runner.cli.output import print_json, warn
from cron_runner.config.plan import draft_plan
from cron_runner.gateway.tools import Tool
from cron_runner.log.files import day_files
from cron_runner.redaction import printable
from cron_runner.run.dry_run import list_tools, skip_warnings
from cron_runner.spend.amounts import counted, exact_json, plain
from cron_runner.spend.prices import Price
from cron_runner.spend.terms import EVERY_OTHER_TOOL, Terms

DAYS = 90
MAX_SENTENCES = 3

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")
_OF_COST = re.compile(
    r"(?i)\b(credits?|costs?|priced?|prices|pricing|billed|billing|charged?|fees?|usd|cents?|free)\b"
    r"(?![-_])|[$€£] ?\d"
)


@click.command()
@click.argument("name", metavar="JOB", shell_complete=complete_job)
@common.json_option
@common.home_option
def prices(name: str, as_json: bool) -> None:
    """Print `tool_costs` to fill in, with what descriptions and logs say of each tool's cost.

    It connects to the job's servers, and calls no tool.
    """
    home = open_home(name)
    plan = draft_plan(home, home.job(name).as_gate()).validated()
    with open_state(home) as state:
        servers = anyio.run(list_tools, state, plan)
    for warning in skip_warnings(plan, servers):
        warn(state.secrets.scrub(warning))
    harmless = {
        (each.rule.server, each.rule.tool) for each in servers.tools if each.rule.is_harmless
    }
    observed = ObservedPrices(plan.job.name, home.catalog.layers.keys(), harmless)
    observed.read(day_files(state.logs, datetime.now(UTC) - timedelta(days=DAYS)))
    rows = [_row(tool, plan.terms[tool.rule.server], observed) for tool in servers.tools]
    if as_json:
        return print_json(rows)
    click.echo(printable("\n".join(_yaml_lines(rows))))


def _row(tool: Tool, terms: Terms, observed: ObservedPrices) -> dict[str, Any]:
    rule = tool.rule
    is_listed = rule.tool in terms.prices or EVERY_OTHER_TOOL in terms.prices
    sentences = (" ".join(each.split()) for each in _SENTENCE_END.split(tool.description))
    return {
        "server": rule.server,
        "tool": rule.tool,
        "unit": terms.unit,
        "price": _as_written(rule.price) if is_listed else None,
        "read_only": rule.is_read_only,
        "says": [each[:200] for each in sentences if _OF_COST.search(each)][:MAX_SENTENCES],
        "reported": observed.reported.get((rule.server, rule.tool)),
        "balance": observed.by_balance.get((rule.server, rule.tool)),
    }


def _as_written(price: Price) -> Any:
    """Return a price in the form in which `tool_costs` takes it."""
    credits = price.high if price.low == price.high else [price.low, price.high]
    times = price.times and {
        "argument": price.times.argument,
        "per": price.times.per,
        "default": price.times.default,
        "count": price.times.counting,
    }
    parts = {
        "note": price.note,
        "by": price.by,
        "plus": [_given(msgspec.structs.asdict(each)) for each in price.plus],
        "times": times and _given(times),
        "reported": price.reported,
        "reported_final": price.reported_final,
    }
    rules = {key: part for key, part in parts.items() if part}
    return {"credits": credits, **rules} if rules else credits


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}


def _yaml_lines(rows: list[dict[str, Any]]) -> Iterator[str]:
    yield "# Give each empty tool the most that a call can cost, or 0. An empty one is an error."
    yield "mcp_servers:"
    for server, tools in groupby(rows, itemgetter("server")):
        yield f"  {_key(server)}:\n    tool_costs:"
        for row in tools:
            yield from (f"      # {note}" for note in _notes(row))
            price = row["price"]
            if price is None:
                seen = filter(None, [row["reported"], row["balance"]])
                price = max((each.high for each in seen), default=None)
            value = b"" if price is None else msgspec.json.format(exact_json(price), indent=0)
            yield f"      {_key(row['tool'])}: {value.decode()}".rstrip()


def _notes(row: dict[str, Any]) -> Iterator[str]:
    yield from (f"Its description: {sentence}" for sentence in row["says"])
    if row["read_only"] and row["price"] is None:
        yield "It is read-only, which need not mean free."
    if row["reported"]:
        yield f"Its results reported {_span(row['reported'], row['unit'])}."
    if row["balance"]:
        yield f"The balance fell by {_span(row['balance'], row['unit'])}."


def _span(seen: Seen, unit: str) -> str:
    ends = " to ".join(dict.fromkeys([plain(seen.low), plain(seen.high)]))
    return f"{ends} {unit} a call, over {counted(seen.calls, 'call')}"


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z][\w.-]*", name, re.ASCII) else json.dumps(name)
