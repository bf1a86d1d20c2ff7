"""The tools of a run: the name under which a model sees each, and its rule at the gate."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from cron_runner.config.plan import Plan
from cron_runner.models.turns import ToolSpec
from cron_runner.redaction import Secrets
from cron_runner.servers.connection import Connection
from cron_runner.spend.schema import Schema
from cron_runner.spend.terms import Rule

_LONGEST_NAME = 64


@dataclass(frozen=True)
class Tool:
    spec: ToolSpec
    rule: Rule
    connection: Connection


def gather_tools(
    plan: Plan, connections: Mapping[str, Connection], secrets: Secrets
) -> dict[str, Tool]:
    """By the name that a request uses: an alias from a model, or SERVER/TOOL from a step."""
    listed = [(name, tool) for name, each in connections.items() for tool in each.offered]
    aliases = _aliases([(server, tool.name) for server, tool in listed])
    strays = {name: plan.terms[name].unmatched(each.tools) for name, each in connections.items()}
    tools = {}
    for (server, tool), alias in zip(listed, aliases, strict=True):
        read_only = bool(tool.annotations and tool.annotations.read_only_hint)
        terms = plan.terms[server]
        is_limited = bool(terms.limit) or any(budget.covers(terms) for budget in plan.budgets)
        rule = terms.rule(
            tool.name,
            Schema(tool.input_schema),
            read_only=read_only,
            is_limited=is_limited,
            strays=strays[server],
        )
        spec = ToolSpec(alias, *secrets.scrub_json([tool.description or "", tool.input_schema]))
        tools[alias if plan.model else f"{server}/{tool.name}"] = Tool(
            spec, rule, connections[server]
        )
    return tools


def _aliases(tools: list[tuple[str, str]]) -> list[str]:
    """`mcp__SERVER__TOOL`, with a digest of the real name where that is too long or is shared."""
    wanted = [f"mcp__{server}__{tool}" for server, tool in tools]
    legal = [re.sub(r"[^A-Za-z0-9_-]", "_", name) for name in wanted]
    as_written, once_legal = Counter(wanted), Counter(legal)
    aliases = []
    for real, name, alias in zip(tools, wanted, legal, strict=True):
        is_shared = (as_written if name == alias else once_legal)[alias] > 1
        if is_shared or len(alias) > _LONGEST_NAME:
            digest = hashlib.sha256(repr(real).encode()).hexdigest()[:8]
            alias = f"{alias[: _LONGEST_NAME - 9]}_{digest}"
        aliases.append(alias)
    return aliases
