"""A server's terms, and the rule that they set for each of its tools."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Any

from cron_runner.spend.prices import FREE, Price
from cron_runner.spend.spelling import closest, is_near_miss

MODEL = "model"
"""The reserved server name under which model requests are charged."""

EVERY_OTHER_TOOL = "*"


@dataclass(frozen=True)
class Rule:
    """All that the gate knows of one tool."""

    server: str
    tool: str
    price: Price = FREE
    trusted: bool = True
    forced: Mapping[str, Any] = field(default_factory=dict)
    stray_key: str | None = None
    """A price that matches no tool, and may have been meant for this one."""


@dataclass(frozen=True)
class Terms:
    server: str
    unit: str
    limit: Decimal | None = None
    usd_per_unit: Decimal | None = None
    prices: Mapping[str, Price] = field(default_factory=dict)
    forced: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    trusted: bool = True
    approved: tuple[str, ...] = ()

    @property
    def is_priced(self) -> bool:
        return not all(price.is_free for price in self.prices.values())

    def price_of(self, tool: str) -> Price:
        return self.prices.get(tool) or self.prices.get(EVERY_OTHER_TOOL, FREE)

    def unmatched(self, tools: Collection[str]) -> dict[str, str | None]:
        """The keys that name none of `tools`, each with the closest tool."""
        keys = [*self.prices, *self.forced]
        strays = (key for key in keys if key not in tools and key != EVERY_OTHER_TOOL)
        return {key: closest(self._bare(key), tools) for key in strays}

    def rule(self, tool: str, *, read_only: bool, strays: Collection[str] = ()) -> Rule:
        approved = any(fnmatchcase(tool, pattern) for pattern in self.approved)
        return Rule(
            self.server,
            tool,
            self.price_of(tool),
            trusted=self.trusted or read_only or approved,
            forced=self.forced.get(tool, {}),
            stray_key=None if tool in self.prices else self._meant_for(tool, read_only, strays),
        )

    def _meant_for(self, tool: str, read_only: bool, strays: Collection[str]) -> str | None:
        paid = [key for key in strays if not self.prices.get(key, FREE).is_free]
        for key in paid:
            if is_near_miss(self._bare(key), self._bare(tool)):
                return key
        return paid[0] if paid and not read_only and self.price_of(tool).is_free else None

    def _bare(self, name: str) -> str:
        """The name without the prefix under which a client shows it to a model."""
        server = re.sub(r"\W", ".", self.server)
        return re.sub(rf"(?i)^mcp(__{server}__|_{server}_)", "", name)


def with_forced(arguments: Mapping[str, Any], forced: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(arguments)
    for key, value in forced.items():
        given = merged.get(key)
        nested = isinstance(given, Mapping) and isinstance(value, Mapping)
        merged[key] = with_forced(merged[key], value) if nested else value
    return merged
