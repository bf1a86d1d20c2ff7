"""Amounts of money or credits, which are always `Decimal`."""

from decimal import Decimal, InvalidOperation
from typing import Any

import msgspec

ZERO = Decimal(0)
USD = "USD"

# Together these keep every sum inside the 28 digits that `decimal` holds exactly.
TOO_LARGE = Decimal(10) ** 15
TOO_MANY_TOKENS = 10**12
MAX_PLACES = 12

exact_json = msgspec.json.Encoder(decimal_format="number").encode
"""Encodes JSON, with each amount as a number that has all of its digits."""


def as_number(value: Any) -> Decimal | None:
    """The number that a JSON value is, or that a text spells."""
    if isinstance(value, bool) or not isinstance(value, int | float | str | Decimal):
        return None
    try:
        return Decimal(str(value))
    except InvalidOperation:
        return None


def plain(amount: Decimal) -> str:
    """Format the exact amount, with no exponent and no trailing zeros."""
    return f"{amount.normalize() + 0:f}"  # adding 0 turns -0 into 0


def tidy(amount: Decimal) -> Decimal:
    return Decimal(plain(amount))


def normalize_amounts(data: Any) -> Any:
    """Copy the data, with exponents and trailing zeros removed from every amount."""
    if isinstance(data, dict):
        return {key: normalize_amounts(item) for key, item in data.items()}
    if isinstance(data, list):
        return [normalize_amounts(item) for item in data]
    return tidy(data) if isinstance(data, Decimal) else data


def against(spent: Decimal, limit: Decimal | None, unit: str) -> str:
    """Format spend beside its limit, as in `40 of 100 credits`."""
    if limit is None:
        return f"{plain(spent)} {unit} (no limit)"
    return f"{plain(spent)} of {plain(limit)} {unit}"


def rounded(amount: Decimal) -> str:
    """Format an amount for a table or a chart: cents from 1 up, and three figures below."""
    if amount.copy_abs() >= 1:
        return f"{amount:,.2f}" if amount % 1 else f"{amount:,.0f}"
    return plain(round(amount, min(2 - amount.adjusted(), MAX_PLACES)))


def counted(count: int, noun: str) -> str:
    """Format a count with its noun, as in `1 call` or `1,200 calls`."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
