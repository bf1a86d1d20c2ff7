"""Merges the model's layers, and works out the endpoint and the prices that they come to."""

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from cron_runner.config.errors import ConfigError, Problem, collected_in
from cron_runner.config.parse.nodes import Node
from cron_runner.config.parse.settings import validate, without_foreign_keys
from cron_runner.config.resolve.model_prices import pricing_for, why_unpriced
from cron_runner.config.resolve.output_caps import output_cap
from cron_runner.config.resolve.providers import PROVIDERS, provider_at
from cron_runner.config.schema.model import ModelEntry
from cron_runner.config.variables import Variables
from cron_runner.spend.amounts import USD
from cron_runner.spend.model_pricing import Pricing
from cron_runner.spend.terms import MODEL, Terms
from cron_runner.spend.tokens import FREE_OF_CHARGE
from cron_runner.spend.usage import ApiName

# Words that people give to a local server, which wants a key but checks none.
_PLACEHOLDER_KEYS = {*PROVIDERS, "lmstudio", "anything", "placeholder", "unused", "ignored"}


class Model(Struct, frozen=True, eq=False):
    """A model at an endpoint, with its prices. It equals only itself, so it can be a key."""

    name: str
    provider: str
    base_url: str
    api: ApiName
    api_key: str | None
    max_output_tokens: int
    timeout: float
    params: Mapping[str, Any]
    pricing: Pricing
    terms: Terms
    unpriced: Problem | None
    """Why no hold can bound a request, which is allowed only with no limit over the model."""
    entry: ModelEntry
    fallbacks: Sequence["Model"] = ()

    def __repr__(self) -> str:
        return f"Model({self.label})"  # without its key

    @property
    def label(self) -> str:
        return f"{self.provider}/{self.name}"

    @property
    def is_free(self) -> bool:
        return self.pricing.is_free and not self.unpriced

    @property
    def is_ollama(self) -> bool:
        """Ollama makes a request fit its window by dropping old messages, without a word."""
        return self.provider == "ollama" or ":11434" in self.base_url

    def pricing_of(self, name: str, api: ApiName) -> Pricing | None:
        """Return how any model at this endpoint is billed. The job's `price` is for its own."""
        entry = self.entry if name == self.name else ModelEntry()
        return pricing_for(entry, name, self.provider, self.base_url, api)

    def url_of(self, path: str) -> str:
        base, mark, query = self.base_url.partition("?")
        return f"{base.rstrip('/')}/{path}{mark}{query}"


def resolve_model(
    written: Sequence[Node],
    as_layer: Callable[[Node], Node],
    provider_keys: Callable[[str], dict[str, Node]],
    variables: Variables,
) -> Model:
    """Merge the model maps of config.yaml, the job and the command line, and price the result.

    `as_layer` turns what was written into a map of our keys. `provider_keys` gives the defaults of
    a provider that the user has defined, by its name.
    """
    layers = [as_layer(each) for each in written]
    problems: list[Problem] = []
    keys: dict[str, Node] = {}
    for layer in layers:
        with collected_in(problems):  # the limit outlives its layer, and so must a typo of it
            validate(ModelEntry, variables.expand(without_foreign_keys(layer, (), ["spend_limit"])))
        keys = _merge(keys, layer.entries)
    fallbacks = []
    for each in _fallback_nodes(keys.pop("fallback", None)):
        with collected_in(problems):
            fallbacks.append(resolve_model([each], as_layer, provider_keys, variables))
    provider = _text(keys, "provider").lower()
    named = {}
    if provider not in ("", "auto", *PROVIDERS):
        named = provider_keys(provider.removeprefix("custom:"))
    if "base_url" in keys and _origin(keys, variables) != _origin(named, variables):
        named.pop("api_key", None)  # it is for that provider's own address
    node = layers[-1].with_value(named | keys)
    with collected_in(problems):
        entry = validate(ModelEntry, variables.expand(node))
    if problems:
        raise ConfigError(*problems)
    return replace(_model(entry, node, variables), fallbacks=fallbacks)


def _fallback_nodes(node: Node | None) -> Sequence[Node]:
    listed = node.listed if node else []
    for each in listed:
        for key in "spend_limit", "retry_for", "fallback":
            if each.sets(key):
                message = "is the first model's, and covers its fallbacks; move it there"
                raise each[key].error(message)
    return listed


def _text(keys: dict[str, Node], key: str) -> str:
    return str(keys[key].value) if key in keys else ""


def _merge(below: dict[str, Node], above: dict[str, Node]) -> dict[str, Node]:
    """Merge two layers. No price carries over to another model, nor a key to another URL."""
    name, old_name = _text(above, "name"), _text(below, "name")
    is_same_model = name in ("", old_name, f"{_text(below, 'provider')}/{old_name}")
    fills_a_blank = not old_name and name.partition("/")[0].lower() not in PROVIDERS
    is_new = {
        key: _text(above, key) not in ("", _text(below, key)) for key in ("provider", "base_url")
    }
    if not (is_same_model or fills_a_blank):
        below = {key: below[key] for key in below.keys() & {"spend_limit"}}
    elif is_new["provider"]:
        below = {key: below[key] for key in below.keys() & {"spend_limit", "name"}}
    elif is_new["base_url"]:
        below = {key: below[key] for key in below.keys() - {"api_key"}}
    return below | above


def _origin(keys: dict[str, Node], variables: Variables) -> str:
    url = str(variables.expand(keys["base_url"]).value) if "base_url" in keys else ""
    return "/".join(re.split("[/?#]", url.lower())[:3])


def _model(entry: ModelEntry, node: Node, variables: Variables) -> Model:
    provider_name, name = _identify(entry, node)
    provider = PROVIDERS[provider_name]
    base_url = entry.base_url or provider.base_url
    api_key = entry.api_key
    if not api_key and provider.key_variables and provider.owns(base_url):
        api_key = next(filter(None, map(variables.get, provider.key_variables)), "").strip()
        if not api_key:
            raise node.error(variables.unset(provider.key_variables[0]), is_missing=True)
    variables.secrets.add_endpoint("base_url", base_url)
    variables.secrets.add_passed("params", entry.params)
    if api_key and api_key.lower() not in _PLACEHOLDER_KEYS:
        variables.secrets.add("api_key", api_key)
    api = entry.api or provider.api
    pricing = pricing_for(entry, name, provider_name, base_url, api)
    if pricing:
        unpriced = _unbounded(pricing, {"model": name, **entry.params}, node)
    else:
        unpriced = node.problem(why_unpriced(name, provider_name, base_url))
        pricing = Pricing(FREE_OF_CHARGE, reports_its_bill=provider_name == "openrouter")
    return Model(
        name,
        provider_name,
        base_url,
        api,
        api_key,
        output_cap(entry, name),
        entry.timeout,
        entry.params,
        pricing,
        Terms(MODEL, USD, entry.spend_limit or None, usd_per_unit=Decimal(1)),
        unpriced,
        entry,
    )


def _unbounded(pricing: Pricing, request: Mapping[str, Any], node: Node) -> Problem | None:
    """Return a problem for the first part of the name or `params` whose cost has no bound."""
    unknowns = pricing.bound(request, 0, datetime.now(UTC)).unknowns
    if not unknowns:
        return None
    first = unknowns[0]
    path = ("name",) if first.path == ("model",) else ("params", *first.path)
    return node.find(path).problem(
        f"{first.reason}, so no limit can hold; {first.remedy}, "
        "or run with `spend_limit: 0` and no budget over the model"
    )


def _identify(entry: ModelEntry, node: Node) -> tuple[str, str]:
    """Return the provider, and the name by which it knows the model."""
    provider = entry.provider.lower().removeprefix("custom:")
    prefix, _, rest = entry.name.partition("/")
    if provider not in PROVIDERS and entry.base_url and provider != "openai-codex":
        provider = provider_at(entry.base_url)
        if provider == "custom" and prefix.lower() in ("ollama", "llamacpp"):
            provider = prefix.lower()
    elif provider == "auto" and rest:
        provider = prefix.lower()
    if provider not in PROVIDERS:
        raise node["provider" if entry.provider != "auto" else "name"].error(
            f"names no provider that can be used; write PROVIDER/MODEL with one of "
            f"{', '.join(PROVIDERS)}, or give a `base_url`"
        )
    if not entry.name:
        raise node.error("needs the model's `name`; add it")
    if provider == "custom" and not entry.base_url:
        raise node.error("a custom provider needs a `base_url`; add it")
    is_prefixed = prefix.lower() == provider and (provider != "openrouter" or "/" in rest)
    return provider, rest if is_prefixed and rest else entry.name
