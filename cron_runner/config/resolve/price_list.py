"""Model prices from genai-prices, which works offline."""

import re
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, TieredPrices
from msgspec import Struct

from cron_runner.config.resolve.providers import host_of
from cron_runner.spend.amounts import ZERO
from cron_runner.spend.tokens import Modes, Rates

_RELEASE_SUFFIX = re.compile(r"([-@](\d{8}|(\d{4}-)?\d\d-\d\d|\d{3,4}|latest|preview|exp))+$")
# The list has these clouds' global prices, and a region or a deployment may cost more.
_PRICED_BY_REGION = ("azure", "aws", "google")
_GLOBAL_HOSTS = ("generativelanguage.googleapis.com", "aiplatform.googleapis.com")


class ListedTariff(Struct, frozen=True):
    model: ModelInfo

    def rates(self, input_tokens: int, at: datetime, modes: Modes) -> Rates:
        """Return the rates, which a hold needs. The list's own `calc_price` gives only a cost."""
        prices = self.prices(at, modes)

        def rate(kind: str, otherwise: Decimal) -> Decimal:
            listed: Decimal | TieredPrices | None = prices.get(f"{kind}_mtok")
            if not isinstance(listed, TieredPrices):
                return otherwise if listed is None else listed
            reached = (tier.price for tier in reversed(listed.tiers) if input_tokens > tier.start)
            return next(reached, listed.base)

        plain = rate("input", ZERO)
        write = rate("cache_write", plain)
        output, read = rate("output", ZERO), rate("cache_read", plain)
        return Rates(plain, output, read, write, rate("cache_write_1h", write))

    def lists(self, field: str, value: str, at: datetime) -> bool:
        return any(
            each.when == {field: value} and (not each.constraint or each.constraint.active(at))
            for each in self.model.price_variants or ()
        )

    def search_fee(self, at: datetime) -> Decimal | None:
        for_a_thousand = self.prices(at, {}).get("web_searches_kcount")
        return for_a_thousand.scaleb(-3) if isinstance(for_a_thousand, Decimal) else None

    def prices(self, at: datetime, modes: Modes) -> dict[str, Any]:
        return vars(self.model.get_prices(at, dict(modes)))


def seller_at(url: str) -> str | None:
    """Return the list's name for the provider at this URL, if it has that host's prices."""
    host = host_of(url)
    for provider in get_snapshot().providers:
        match = re.match(provider.api_pattern, url.lower())
        # A pattern also matches a longer host that only starts like the provider's.
        if match and (host in match[0] or match[0].endswith(".")):
            is_regional = provider.id in _PRICED_BY_REGION and host not in _GLOBAL_HOSTS
            return None if is_regional else provider.id
    return None


def listed_tariff(name: str, seller: str | None) -> ListedTariff | None:
    """Return the seller's prices for a model or, with no seller, its maker's."""
    name, now = name.lower(), datetime.now(UTC)
    try:
        _, model = get_snapshot().find_provider_model(name, None, seller, None)
    except LookupError:
        return None
    tariff = ListedTariff(model)
    # The list has some paid models at zero.
    is_priced = name.endswith(":free") or tariff.rates(0, now, {}).output > 0
    prices = tariff.prices(now, {})
    has_other_fees = any(map(prices.get, ("requests_kcount", "output_reasoning_mtok")))
    return tariff if is_priced and not has_other_fees and _is_exact_match(model, name) else None


def _is_exact_match(model: ModelInfo, name: str) -> bool:
    """Whether the entry is for this very model. The list also matches newer ones by prefix."""
    stem = _RELEASE_SUFFIX.sub("", name)
    matches_any_suffix = model.is_match(f"{name}-made-up")
    return not matches_any_suffix or stem == model.id.lower() or not model.is_match(stem[:-1])
