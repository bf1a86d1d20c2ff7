"""A tool that a run offers, and the names under which agents see it."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from cron_runner.models.property_names import with_real_names
from cron_runner.models.turns import ToolSpec
from cron_runner.spend.terms import Rule


class Tool(Struct, frozen=True):
    """A tool's rule at the gate, with its description and repaired schema, both masked."""

    rule: Rule
    description: str
    schema: dict[str, Any]
    real_names: Mapping[str, str] = {}
    """The server's name for each property that `schema` shows under another."""

    @property
    def name(self) -> str:
        return f"{self.rule.server}/{self.rule.tool}"

    def real_arguments(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        if not self.real_names:
            return arguments
        restored: dict[str, Any] = with_real_names(arguments, self.real_names, self.rule.schema)
        return restored

    def spec(self, alias: str) -> ToolSpec:
        return ToolSpec(alias, self.description, self.schema)


def by_alias(tools: Sequence[Tool], *, for_a_program: bool = False) -> dict[str, Tool]:
    """Name each tool `mcp__SERVER__TOOL`, with a digest where that is too long or is shared.

    Another program gets `SERVER__TOOL`, with room for the prefix that it will add.
    """
    prefix, longest = ("", 53) if for_a_program else ("mcp__", 64)
    wanted = [f"{prefix}{tool.rule.server}__{tool.rule.tool}" for tool in tools]
    legal = [re.sub(r"[^A-Za-z0-9_-]", "_", name) for name in wanted]
    as_written, once_legal = Counter(wanted), Counter(legal)
    named = {}
    for tool, name, alias in zip(tools, wanted, legal, strict=True):
        is_shared = (as_written if name == alias else once_legal)[alias] > 1
        if is_shared or len(alias) > longest:
            digest = hashlib.sha256(repr((tool.rule.server, tool.rule.tool)).encode()).hexdigest()
            alias = f"{alias[: longest - 9]}_{digest[:8]}"
        named[alias] = tool
    return named
