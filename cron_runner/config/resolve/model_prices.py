"""Works out whose prices apply to a model at an endpoint, and how that endpoint bills."""

import re
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache, partial
from typing import TYPE_CHECKING, cast

from cron_runner.config.resolve.providers import (
    PROVIDERS,
    host_of,
    is_asked_to_cache,
    is_loopback,
    is_ollama_cloud,
    is_private,
    is_under,
)
from cron_runner.config.schema.model import ModelEntry, TokenPrices
from cron_runner.spend.amounts import plain
from cron_runner.spend.model_pricing import Pricing
from cron_runner.spend.surcharges import mode_name
from cron_runner.spend.tokens import FREE_OF_CHARGE, Rates
from cron_runner.spend.usage import ApiName

if TYPE_CHECKING:
    from cron_runner.config.resolve.price_list import ListedTariff

_OPENAI_NAME = re.compile(r"(openai/)?(gpt-|o\d)", re.IGNORECASE)
_XAI_NAME = re.compile(r"\bgrok", re.IGNORECASE)


def pricing_for(
    entry: ModelEntry, name: str, provider: str, url: str, api: ApiName
) -> Pricing | None:
    """How the model is billed at this URL, or None if its price is not known.

    An empty `entry` gives the list's pricing of any model at the endpoint.
    """
    host = host_of(url)
    price = None
    if "price" in entry.model_fields_set:
        price = _own_rates(entry.price, is_asked_to_cache(provider, name, api))
    elif PROVIDERS[provider].is_free and not is_ollama_cloud(name, provider, host):
        price = FREE_OF_CHARGE
    elif not _tariff_at_host(name, provider, url):
        return None
    tariff = partial(_nearest_tariff, name, provider, url)
    is_router = provider == "openrouter" or is_under(host, "openrouter.ai")
    is_xai = is_under(host, "api.x.ai")
    is_openai = is_under(host, "api.openai.com") or (provider == "openai" and is_private(host))
    is_anthropic = provider == "anthropic" or "claude" in name.lower()
    account_modes = {}
    if is_anthropic and api == "messages":
        account_modes["inference_geo"] = "us"
    elif is_openai or (_OPENAI_NAME.match(name) and not is_router):
        account_modes["service_tier"] = "priority"
    uncapped: int | None = 0
    if is_xai or _XAI_NAME.search(name):  # its cap leaves out reasoning and function calls
        listed = tariff()
        uncapped = entry.context_window or (listed.model.context_window if listed else None)
    return Pricing(
        price,
        tariff,
        factors={
            (field, mode_name(field, value)): factor
            for field, factors in entry.surcharges.items()
            for value, factor in factors.items()
        },
        account_modes=account_modes,
        takes_default_tier=is_openai,
        takes_max_price=is_router,
        reports_its_bill=is_router or is_xai,
        uncapped_tokens=uncapped,
    )


def listed_window(pricing: Pricing) -> int | None:
    """Return the window that the price list gives for the model, in tokens."""
    tariff = cast("ListedTariff | None", pricing.tariff())
    return tariff.model.context_window if tariff else None


def why_unpriced(name: str, provider: str, url: str) -> str:
    """The error for a model that `pricing_for` cannot price, with its remedy."""
    host, where, example = host_of(url), "", Rates(Decimal(3), Decimal(15))
    if is_ollama_cloud(name, provider, host):
        where = " in Ollama's cloud, which is paid for"
    elif tariff := _nearest_tariff(name, provider, url):
        where = f" at {host}, which need not charge the list price"
        example = tariff.rates(0, datetime.now(UTC), {})
    rates = f"input_per_mtok: {plain(example.input)}, output_per_mtok: {plain(example.output)}"
    return (
        f"no price is known for '{name}'{where}, so no limit can hold; add its USD for a million "
        f"tokens to the model map, as in `price: {{{rates}}}`"
    )


def _own_rates(price: TokenPrices, is_cached: bool) -> Rates:
    read, write = price.cache_read_per_mtok, price.cache_write_per_mtok
    if read is None:
        read = price.input_per_mtok
    if write is None:  # a write to Anthropic's cache costs a quarter more
        write = price.input_per_mtok * Decimal("1.25" if is_cached else 1)
    return Rates(price.input_per_mtok, price.output_per_mtok, read, write, write)


def _tariff_at_host(name: str, provider: str, url: str) -> "ListedTariff | None":
    """The list's prices for the model, if this host can be taken to charge them."""
    # The list takes longer to load than the rest of the config.
    from cron_runner.config.resolve.price_list import listed_tariff, seller_at

    host, named = host_of(url), PROVIDERS[provider].price_list_id
    if is_ollama_cloud(name, provider, host):
        return None
    prefix, _, rest = name.partition("/")
    maker = PROVIDERS.get(prefix.lower())
    if maker and maker.price_list_id and not named and is_private(host):
        name, named = rest, maker.price_list_id
    if is_loopback(host) or (named and is_private(host)):  # the user's own proxy
        return listed_tariff(name, named)
    seller = seller_at(url)
    return listed_tariff(name, seller) if seller else None


@lru_cache
def _nearest_tariff(name: str, provider: str, url: str) -> "ListedTariff | None":
    """The host's prices, else the maker's, which still show what a surcharge adds."""
    from cron_runner.config.resolve.price_list import listed_tariff

    named = PROVIDERS[provider].price_list_id
    return _tariff_at_host(name, provider, url) or listed_tariff(name, named)
