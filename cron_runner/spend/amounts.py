"""Amounts of money or credits, which are always `Decimal`."""

from decimal import Decimal

ZERO = Decimal(0)
USD = "USD"

# Together these keep every sum inside the 28 digits that `decimal` holds exactly.
TOO_LARGE = Decimal(10) ** 15
MOST_PLACES = 12


def plain(amount: Decimal) -> str:
    """The exact amount, with no exponent and no trailing zeros."""
    return f"{amount.normalize() + 0:f}"  # adding 0 turns -0 into 0


def tidy(amount: Decimal) -> Decimal:
    return Decimal(plain(amount))


def against(spent: Decimal, limit: Decimal | None, unit: str) -> str:
    """Spend beside its limit, as in `40 of 100 credits`."""
    if limit is None:
        return f"{plain(spent)} {unit} (no limit)"
    return f"{plain(spent)} of {plain(limit)} {unit}"
