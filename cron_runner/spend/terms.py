"""A server's terms, and the rule that they set for each of its tools."""

import re
from collections.abc import Collection, Mapping
from decimal import Decimal
from fnmatch import fnmatchcase

from msgspec import Struct

from cron_runner.spend.arguments import Forced, path_of
from cron_runner.spend.prices import FREE, Price
from cron_runner.spend.schema import ANY, Schema
from cron_runner.spend.spelling import closest, is_near_miss

MODEL = "model"
"""The reserved server name under which model requests are charged."""

EVERY_OTHER_TOOL = "*"
MAX_REPEATS = 5


class Rule(Struct, frozen=True):
    """All that the gate knows of one tool."""

    server: str
    tool: str
    price: Price = FREE
    trusted: bool = True
    forced: Forced = {}
    schema: Schema = ANY
    is_read_only: bool = False
    is_unlisted: bool = False
    """It has no price on a limited server, and is not read-only, so it may cost something."""
    fault: str | None = None
    """Why the price table cannot be trusted for this tool, so that every call is refused."""

    @property
    def is_harmless(self) -> bool:
        return self.is_read_only and self.price.is_free


class Terms(Struct, frozen=True):
    server: str
    unit: str
    limit: Decimal | None = None
    usd_per_unit: Decimal | None = None
    prices: Mapping[str, Price] = {}
    forced: Mapping[str, Forced] = {}
    trusted: bool = True
    approved: tuple[str, ...] = ()
    max_repeats: int = MAX_REPEATS

    @property
    def is_priced(self) -> bool:
        return not all(price.is_free for price in self.prices.values())

    def price_of(self, tool: str) -> Price:
        return self.prices.get(tool) or self.prices.get(EVERY_OTHER_TOOL, FREE)

    def unmatched(self, tools: Collection[str]) -> dict[str, str | None]:
        """The keys that name none of `tools`, each with the closest tool."""
        keys = [*self.prices, *self.forced]
        unknown = (key for key in keys if key not in tools and key != EVERY_OTHER_TOOL)
        return {key: closest(self._bare(key), tools) for key in unknown}

    def in_usd(self, cost: Decimal) -> Decimal | None:
        return None if self.usd_per_unit is None else cost * self.usd_per_unit

    def rule(
        self,
        tool: str,
        schema: Schema = ANY,
        *,
        read_only: bool,
        is_limited: bool = False,
        unmatched_keys: Collection[str] = (),
    ) -> Rule:
        """Build a tool's rule. `unmatched_keys` are the keys that name no tool of the server."""
        approved = any(fnmatchcase(tool, pattern) for pattern in self.approved)
        is_listed = tool in self.prices or EVERY_OTHER_TOOL in self.prices
        fault = self._misspelt_argument(tool, schema)
        is_doubtful = is_limited and tool not in self.prices
        if is_doubtful and (key := self._meant_for(tool, read_only, unmatched_keys)):
            fault = f"the price for '{key}' matches no tool"
        return Rule(
            self.server,
            tool,
            self.price_of(tool),
            trusted=self.trusted or read_only or approved,
            forced=self.forced.get(tool, {}),
            schema=schema,
            is_read_only=read_only,
            is_unlisted=is_limited and not (is_listed or read_only),
            fault=fault,
        )

    def _misspelt_argument(self, tool: str, schema: Schema) -> str | None:
        paths = {
            "price": map(path_of, self.price_of(tool).argument_names),
            "`arguments` entry": self.forced.get(tool, {}),
        }
        for owner, named in paths.items():
            for path in named:
                if meant := schema.correction(path):
                    wrong, right = ".".join(path), ".".join(meant)
                    return f"its {owner} names '{wrong}', which it does not take (is it '{right}'?)"
        return None

    def _meant_for(self, tool: str, read_only: bool, unmatched_keys: Collection[str]) -> str | None:
        paid = [key for key in unmatched_keys if not self.prices.get(key, FREE).is_free]
        for key in paid:
            if is_near_miss(self._bare(key), self._bare(tool)):
                return key
        return paid[0] if paid and not read_only and self.price_of(tool).is_free else None

    def _bare(self, name: str) -> str:
        """The name without the prefix under which a client shows it to a model."""
        server = re.sub(r"\W", ".", self.server)
        return re.sub(rf"(?i)^mcp(__{server}__|_{server}_)", "", name)
