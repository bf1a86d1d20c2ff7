"""Counts of tokens, and the rates at which they are billed."""

from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Protocol

from msgspec import Struct
from msgspec.structs import astuple

from cron_runner.spend.amounts import ZERO

Modes = Mapping[str, str]
"""Request fields that change the rates, with their values, as in `{"speed": "fast"}`."""


class Usage(Struct, frozen=True):
    input_tokens: int
    """All of the input, the cache's reads and writes included."""
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    """The part of the writes that is kept for an hour, at a higher rate."""


class Rates(Struct, frozen=True):
    """USD for a million tokens of each kind."""

    input: Decimal = ZERO
    output: Decimal = ZERO
    cache_read: Decimal = ZERO
    cache_write: Decimal = ZERO
    cache_write_1h: Decimal = ZERO

    def cost(self, usage: Usage) -> Decimal:
        uncached = usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens
        return (
            uncached * self.input
            + usage.output_tokens * self.output
            + usage.cache_read_tokens * self.cache_read
            + (usage.cache_write_tokens - usage.cache_write_1h_tokens) * self.cache_write
            + usage.cache_write_1h_tokens * self.cache_write_1h
        ).scaleb(-6)

    def worst_case(self, input_tokens: int, output_tokens: int) -> Decimal:
        """The cost if all of the input is of its most expensive kind."""
        highest = max(self.input, self.cache_read, self.cache_write, self.cache_write_1h)
        return (input_tokens * highest + output_tokens * self.output).scaleb(-6)

    def times(self, factor: Decimal) -> "Rates":
        return Rates(*(rate * factor for rate in astuple(self)))

    def at_least(self, other: "Rates") -> "Rates":
        """The higher of the two rates for each kind of token."""
        return Rates(*map(max, astuple(self), astuple(other)))


FREE_OF_CHARGE = Rates()


class Tariff(Protocol):
    """One model's entry in a price list."""

    def rates(self, input_tokens: int, at: datetime, modes: Modes) -> Rates:
        """The rates for a request of this size, time and modes. Unlisted modes change nothing."""

    def lists(self, field: str, value: str, at: datetime) -> bool:
        """Whether the list has rates for this mode."""

    def search_fee(self, at: datetime) -> Decimal | None:
        """USD for one web search by the provider, if it is listed."""
