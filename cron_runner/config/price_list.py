"""Model prices from genai-prices, which works offline."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import genai_prices
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo

from cron_runner.spend.tokens import Usage

_RELEASE_SUFFIX = re.compile(r"([-@](\d{8}|(\d{4}-)?\d\d-\d\d|\d{3,4}|latest|preview|exp))+$")


@dataclass(frozen=True)
class ListedTariff:
    model: ModelInfo
    service_tier: str | None

    def cost(self, usage: Usage) -> Decimal:
        context = {"service_tier": self.service_tier} if self.service_tier else None
        prices = self.model.get_prices(datetime.now(UTC), context)
        return prices.calc_price(genai_prices.Usage(**vars(usage)))["total_price"]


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
        is_priced = name.endswith(":free") or tariff.cost(Usage(0, output_tokens=1)) > 0
        return tariff if is_priced and _is_really(model, name) else None
    return None


def _is_really(model: ModelInfo, name: str) -> bool:
    """The list matches by prefix, which would give a new, dearer model an old one's price."""
    stem = _RELEASE_SUFFIX.sub("", name)
    matches_any_suffix = model.is_match(f"{name}-made-up")
    return not matches_any_suffix or stem == model.id.lower() or not model.is_match(stem[:-1])
