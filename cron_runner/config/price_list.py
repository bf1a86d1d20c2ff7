"""Model prices from genai-prices, which works offline."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, TieredPrices

from cron_runner.spend.amounts import ZERO
from cron_runner.spend.tokens import Rates

_RELEASE_SUFFIX = re.compile(r"([-@](\d{8}|(\d{4}-)?\d\d-\d\d|\d{3,4}|latest|preview|exp))+$")


@dataclass(frozen=True)
class ListedTariff:
    model: ModelInfo
    service_tier: str | None

    def rates(self, input_tokens: int) -> Rates:
        """The list's own `calc_price` gives a cost, where a hold needs the rates."""
        prices = self.prices()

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

    def prices(self) -> dict[str, Any]:
        context = {"service_tier": self.service_tier} if self.service_tier else None
        return vars(self.model.get_prices(datetime.now(UTC), context))


def listed_tariff(
    name: str, provider_id: str | None, base_url: str, service_tier: str | None
) -> ListedTariff | None:
    name = name.lower()
    for provider, url in [(provider_id, None)] if provider_id else [(None, base_url), (None, None)]:
        try:
            _, model = get_snapshot().find_provider_model(name, None, provider, url)
        except LookupError:
            continue
        tariff = ListedTariff(model, service_tier)
        # The list has some paid models at zero.
        is_priced = name.endswith(":free") or tariff.rates(0).output > 0
        has_other_fees = any(map(tariff.prices().get, ("requests_kcount", "output_reasoning_mtok")))
        return tariff if is_priced and not has_other_fees and _is_really(model, name) else None
    return None


def _is_really(model: ModelInfo, name: str) -> bool:
    """The list matches by prefix, which would give a new, dearer model an old one's price."""
    stem = _RELEASE_SUFFIX.sub("", name)
    matches_any_suffix = model.is_match(f"{name}-made-up")
    return not matches_any_suffix or stem == model.id.lower() or not model.is_match(stem[:-1])
