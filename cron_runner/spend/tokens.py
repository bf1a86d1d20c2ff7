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


@dataclass(frozen=True)
class Rates:
    """USD for a million tokens of each kind."""

    input: Decimal = ZERO
    output: Decimal = ZERO
    cache_read: Decimal = ZERO
    cache_write: Decimal = ZERO
    cache_write_1h: Decimal = ZERO

    def rates(self, input_tokens: int) -> "Rates":
        """Fixed rates are a tariff with one tier."""
        return self

    def cost(self, usage: Usage) -> Decimal:
        uncached = usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens
        return (
            uncached * self.input
            + usage.output_tokens * self.output
            + usage.cache_read_tokens * self.cache_read
            + (usage.cache_write_tokens - usage.cache_write_1h_tokens) * self.cache_write
            + usage.cache_write_1h_tokens * self.cache_write_1h
        ).scaleb(-6)

    def worst_case(self, input_tokens: int, cap: int) -> Decimal:
        dearest = max(self.input, self.cache_read, self.cache_write, self.cache_write_1h)
        return (input_tokens * dearest + cap * self.output).scaleb(-6)

    def cap_within(self, left: Decimal | None, input_tokens: int, wanted: int) -> int:
        """The wanted cap, shrunk to what is left, but never so far that answers are useless."""
        if left is None or not self.output:
            return wanted
        affordable = int((left - self.worst_case(input_tokens, 0)).scaleb(6) / self.output)
        return min(wanted, max(affordable, LEAST_OUTPUT_TOKENS))


FREE_OF_CHARGE = Rates()


class Tariff(Protocol):
    def rates(self, input_tokens: int) -> Rates:
        """For a request of this size, sent now. Long requests can cost more for each token."""
