"""One USD total for tools and tokens, and which amounts may be added together."""

from decimal import Decimal

from cron_runner.spend.amounts import USD, ZERO, rounded

UNMETERED = "tokens not metered"
"""How every report marks a run whose agent used a login of its own."""


def in_usd(amount: Decimal, unit: str, usd: Decimal | None) -> Decimal | None:
    """Return an amount's worth in USD, or None. `usd` is its worth at the server's rate, if any."""
    if usd is None and unit == USD:
        return amount
    return usd


def is_vendor_unit(unit: str) -> bool:
    """Whether the unit means something else on each server, and so never adds up across them.

    That is the default, `credits`. A user who gives two servers another name says that they match.
    """
    return unit.lower() in ("credits", "credit")


class Total:
    """Spend in USD, and beside it each server's spend that has no rate."""

    def __init__(self, usd: Decimal = ZERO, *, is_unmetered: bool = False) -> None:
        self.usd = usd
        self.is_unmetered = is_unmetered
        """Whether it leaves out tokens that nobody here has counted."""
        self._unconverted: dict[tuple[str, str], Decimal] = {}

    def add(self, server: str, amount: Decimal, unit: str, usd: Decimal | None = None) -> None:
        """Count an amount. `usd` is its worth at the server's rate, or None with no rate."""
        worth = in_usd(amount, unit, usd)
        if worth is None:
            self._unconverted[server, unit] = self._unconverted.get((server, unit), ZERO) + amount
        else:
            self.usd += worth

    @property
    def unconverted(self) -> dict[tuple[str, str], Decimal]:
        """The spend that `usd` leaves out, by server and unit."""
        return {key: amount for key, amount in sorted(self._unconverted.items()) if amount}

    @property
    def unconverted_servers(self) -> list[str]:
        return sorted({server for server, _ in self.unconverted})

    def describe(self) -> str:
        """Describe the total, as in `4.31 USD, plus 100 credits on meshy (no USD rate)`."""
        return f"{self._amounts()}; {UNMETERED}" if self.is_unmetered else self._amounts()

    def _amounts(self) -> str:
        converted = f"{rounded(self.usd)} {USD}"
        rest = " and ".join(
            f"{rounded(amount)} {unit} on {server}"
            for (server, unit), amount in self.unconverted.items()
        )
        if not rest:
            return converted
        if not self.usd:  # "0 USD" would read as free
            return f"{rest} (no USD rate)"
        return f"{converted}, plus {rest} (no USD rate)"
