"""What a model request costs: its worst case before it is sent, and its true cost after."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Protocol

from cron_runner.spend.amounts import ZERO

LEAST_OUTPUT_TOKENS = 1024


@dataclass(frozen=True)
class Usage:
    input_tokens: int
    """All of the input, the cache's reads and writes included."""
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    """The part of the writes that is kept for an hour, at a higher rate."""


class Tariff(Protocol):
    def cost(self, usage: Usage) -> Decimal: ...


@dataclass(frozen=True)
class FlatTariff:
    """USD for a million tokens of each kind."""

    input: Decimal = ZERO
    output: Decimal = ZERO
    cache_read: Decimal = ZERO
    cache_write: Decimal = ZERO

    def cost(self, usage: Usage) -> Decimal:
        uncached = usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens
        return (
            uncached * self.input
            + usage.output_tokens * self.output
            + usage.cache_read_tokens * self.cache_read
            + usage.cache_write_tokens * self.cache_write
        ).scaleb(-6)


@dataclass(frozen=True)
class WorstCase:
    """The most that a request can cost, for any cap on its output."""

    input_cost: Decimal
    per_output_token: Decimal

    @classmethod
    def of(cls, tariff: Tariff, input_tokens: int) -> "WorstCase":
        uncached = tariff.cost(Usage(input_tokens))
        written = Usage(input_tokens, 0, 0, input_tokens, input_tokens)
        # The output rate can depend on the size of the input, so ask for it at that size.
        one_token = tariff.cost(Usage(input_tokens, output_tokens=1)) - uncached
        return cls(max(uncached, tariff.cost(written)), one_token)

    def cost(self, cap: int) -> Decimal:
        return self.input_cost + cap * self.per_output_token

    def cap_within(self, left: Decimal | None, wanted: int) -> int:
        """The wanted cap, shrunk to what is left, but never so far that answers are useless."""
        if left is None or not self.per_output_token:
            return wanted
        affordable = int((left - self.input_cost) / self.per_output_token)
        return min(wanted, max(affordable, LEAST_OUTPUT_TOKENS))
