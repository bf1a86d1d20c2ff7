"""What a model request costs: its worst case before it is sent, and its true cost after.

    bound = pricing.bound(request, input_tokens, now)   # refuse if `bound.unknowns`, under a limit
    cap = bound.cap_within(left, wanted)
    ...hold `bound.worst_case(cap)`, and send `request | bound.fields(cap)` with that cap...
    bill = pricing.bill(bound, cap, read_report(api, reply), now)

A mode, such as `speed: fast`, is priced by the user's factor, else by the price list. On a user's
own price, a listed mode adds the same share as it adds to the list price.
"""

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timedelta
from decimal import ROUND_CEILING, Decimal
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from cron_runner.spend import surcharges
from cron_runner.spend.amounts import ZERO
from cron_runner.spend.json_values import amount_at, look_up
from cron_runner.spend.surcharges import STANDARD_MODES, Unknown
from cron_runner.spend.tokens import FREE_OF_CHARGE, Modes, Rates, Tariff
from cron_runner.spend.usage import Report

MIN_OUTPUT_TOKENS = 1024

_MIN_THINKING_TOKENS = 1024
_LONGEST_REQUEST = timedelta(hours=1)
_UNLISTED_FACTORS = {("inference_geo", "us"): Decimal("1.1")}
_DISCOUNTS = {("service_tier", "flex"), ("service_tier", "batch")}
# OpenRouter is reported to turn down a route whose price equals the ceiling.
_ROUTE_MARGIN = Decimal("1.25")
_OWN_KEY_FEE = Decimal("1.05")
"""What OpenRouter adds to a route's bill when the user brings a key for its provider."""


class Bound(Struct, frozen=True):
    """The most that one request can cost, for any cap on its output."""

    rates: Rates
    input_tokens: int
    at: datetime
    uncapped_tokens: int = 0
    """Output that the cap does not count."""
    fee: Decimal = ZERO
    modes: Modes = {}
    """The surcharges that the request asks for."""
    pins: Mapping[str, Any] = {}
    thinking: Mapping[str, Any] | None = None
    """Anthropic's setting, if it has a budget, which must stay below the cap."""
    unknowns: tuple[Unknown, ...] = ()
    """With any of these, the worst case covers only the rest of the request."""

    @property
    def note(self) -> str:
        """A sentence for a refusal, where the hold is larger than the cap would suggest."""
        if not self.uncapped_tokens:
            return ""
        return f"The hold includes {self.uncapped_tokens:,} tokens of reasoning outside the cap."

    def worst_case(self, cap: int) -> Decimal:
        return self.rates.worst_case(self.input_tokens, cap + self.uncapped_tokens) + self.fee

    def cap_within(self, left: Decimal | None, wanted: int) -> int:
        """Shrink the wanted cap to what is left, but never so far that answers are useless."""
        if left is None or not self.rates.output:
            return wanted
        affordable = int((left - self.worst_case(0)).scaleb(6) / self.rates.output)
        least = MIN_OUTPUT_TOKENS + (_MIN_THINKING_TOKENS if self.thinking else 0)
        return min(wanted, max(affordable, least))

    def input_within(self, left: Decimal, cap: int) -> int:
        """Return the most input tokens for which a request with this cap fits in what is left."""
        spare = left - replace(self, input_tokens=0).worst_case(cap)
        return int(spare / (self.rates.worst_case(1, 0) or 1))

    def fields(self, cap: int) -> dict[str, Any]:
        """The fields to set in the request, so that it keeps within this bound and this cap."""
        fields = dict(self.pins)
        if self.thinking and self.thinking["budget_tokens"] >= cap:
            budget = max(cap - MIN_OUTPUT_TOKENS, _MIN_THINKING_TOKENS)
            fields["thinking"] = {**self.thinking, "budget_tokens": budget}
        return fields


class Bill(Struct, frozen=True):
    cost: Decimal
    modes: tuple[str, ...] = ()
    """Those other than the standard ones, as in `speed: fast`."""
    error: str | None = None
    """Set if the reply shows a surcharge of unknown price. The cost is then at least the hold."""


class Pricing(Struct, frozen=True):
    """How one model is billed at one endpoint."""

    price: Rates | None
    """Fixed standard rates, or None for those of the tariff."""
    tariff: Callable[[], Tariff | None] = lambda: None
    """A function, since the list is slow to load and a fixed price seldom needs it."""
    factors: Mapping[tuple[str, str], Decimal] = {}
    account_modes: Modes = {}
    """Surcharges that an account can turn on for every request that does not choose."""
    takes_default_tier: bool = False
    takes_max_price: bool = False
    reports_its_bill: bool = False
    uncapped_tokens: int | None = 0
    """The most output that the cap does not count, or None if that is not known."""

    @property
    def is_free(self) -> bool:
        return self.price == FREE_OF_CHARGE

    def bound(self, request: Mapping[str, Any], input_tokens: int, now: datetime) -> Bound:
        """Work out the worst case of a request whose input is at most `input_tokens`."""
        if self.is_free:
            return Bound(FREE_OF_CHARGE, input_tokens, now)
        named = surcharges.modes_in(request)
        asked = dict(named.items() - _DISCOUNTS)  # a discount counts once the reply confirms it
        defaults = {key: value for key, value in self.account_modes.items() if key not in named}
        rates = self._rates(input_tokens, now, {})
        for at in now, now + _LONGEST_REQUEST:  # some rates change with the time of day
            rates = rates.at_least(self._rates(input_tokens, at, defaults | asked))
        if not surcharges.caches_for_an_hour(request):
            rates = replace(rates, cache_write_1h=rates.cache_write)
        unknowns = [*surcharges.unbounded_parts(request), *self._unknown_modes(asked, now)]
        if self.uncapped_tokens is None:
            reason = "this model reasons outside the cap, and the size of its window is not known"
            unknowns.append(Unknown(("model",), reason, "add `context_window` to the model map"))
        pins = {}
        if self.takes_default_tier and any(self._unknown_modes(defaults, now)):
            pins["service_tier"] = "default"
        has_budget = type(look_up(request, "thinking.budget_tokens")) is int
        bound = Bound(
            rates,
            input_tokens,
            now,
            uncapped_tokens=self.uncapped_tokens or surcharges.uncapped_thinking_tokens(request),
            modes=asked,
            pins=pins,
            thinking=request.get("thinking") if has_budget else None,
            unknowns=tuple(unknowns),
        )
        return _with_max_price(bound, request) if self.takes_max_price else bound

    def bill(self, bound: Bound, cap: int, report: Report, now: datetime) -> Bill:
        """Work out what a request cost. With no word of its usage, at least the hold stands."""
        modes = dict(_other_than_standard({**bound.modes, **report.modes}))
        names = tuple(f"{key}: {value}" for key, value in modes.items())
        if self.reports_its_bill and report.billed_usd is not None:
            return Bill(report.billed_usd, names)
        if self.is_free:
            return Bill(ZERO)
        hold = bound.worst_case(cap)
        size = report.usage.input_tokens if report.usage else bound.input_tokens
        rates = self._rates(size, bound.at, modes).at_least(self._rates(size, now, modes))
        if report.usage:
            cost = rates.cost(report.usage)
        else:
            rates = replace(rates, cache_write_1h=rates.cache_write).at_least(bound.rates)
            cost = replace(bound, rates=rates).worst_case(cap)
        unknown = [f"{each.reason}; {each.remedy}" for each in self._unknown_modes(modes, now)]
        fees = list(report.other_fees)
        if report.web_searches:
            tariff = self.tariff()
            if fee := tariff and tariff.search_fee(now):
                cost += fee * report.web_searches
            else:
                fees.append("web search")
        unknown += [f"no price is known for {fee}; turn it off at the provider" for fee in fees]
        if not unknown or bound.unknowns:  # such a request is sent only with no limit to keep
            return Bill(cost, names)
        error = f"the model's reply shows a surcharge, so its cost may be understated: {unknown[0]}"
        return Bill(max(cost, hold), names, error)

    def _rates(self, input_tokens: int, at: datetime, modes: Modes) -> Rates:
        """The rates in these modes. A mode of unknown price changes nothing."""
        factor, listed = Decimal(1), {}
        for key, value in _other_than_standard(modes):
            if (known := self._factor(key, value)) is None:
                listed[key] = value
            else:
                factor *= known
        rates = self.price or FREE_OF_CHARGE
        if (listed or not self.price) and (tariff := self.tariff()):
            rates = tariff.rates(input_tokens, at, listed)
            if self.price:
                rates = self.price.times(_markup(tariff.rates(input_tokens, at, {}), rates))
        # Anthropic's rule, which a user's price and some entries of the list leave out.
        for_an_hour = max(rates.cache_write_1h, 2 * rates.input)
        rates = replace(rates, cache_write_1h=for_an_hour)
        return rates if factor == 1 else rates.times(factor)

    def _factor(self, key: str, value: str) -> Decimal | None:
        """The mode's factor, or None where only the price list can price it."""
        return self.factors.get((key, value), _UNLISTED_FACTORS.get((key, value)))

    def _unknown_modes(self, modes: Modes, at: datetime) -> Iterator[Unknown]:
        for key, value in _other_than_standard(modes):
            if (key, value) in _DISCOUNTS or self._factor(key, value) is not None:
                continue
            tariff = self.tariff()
            if not tariff or not tariff.lists(key, value, at):
                line = f"surcharges: {{{key}: {{{value}: 2}}}}"
                yield Unknown(
                    tuple(key.split(".")),
                    f"no price is known for `{key}: {value}` on this model",
                    f"add its factor on the standard rates to the model map, as in `{line}`",
                    is_optional=True,
                )


def _other_than_standard(modes: Modes) -> Iterator[tuple[str, str]]:
    return ((key, value) for key, value in modes.items() if value not in STANDARD_MODES[key])


def _markup(standard: Rates, raised: Rates) -> Decimal:
    """The most by which the input or the output rate rose, as a factor of at least 1."""
    pairs = (standard.input, raised.input), (standard.output, raised.output)
    factor = max([Decimal(1), *(high / low for low, high in pairs if low)])
    return factor.quantize(Decimal("0.01"), ROUND_CEILING).normalize()


def _with_max_price(bound: Bound, request: Mapping[str, Any]) -> Bound:
    """Keep OpenRouter to routes below a ceiling, the request's own if it has one, and hold that."""
    routing = _as_map(request.get("provider"))
    ceiling = _as_map(routing.get("max_price"))
    with_margin = bound.rates.times(_ROUTE_MARGIN)
    defaults = {"prompt": with_margin.input, "completion": with_margin.output, "request": ZERO}
    for key, rate in defaults.items():
        if amount_at(ceiling, key) is None:
            ceiling[key] = float(rate)
    prompt, completion, fee = (amount_at(ceiling, key) or ZERO for key in defaults)
    # Writes to the cache cost more on a route whose input does.
    raised = bound.rates.times(_markup(bound.rates, Rates(input=prompt)))
    rates = replace(raised, output=completion).at_least(Rates(input=prompt)).times(_OWN_KEY_FEE)
    pins = {**bound.pins, "provider": routing | {"max_price": ceiling}}
    return replace(bound, rates=rates, fee=fee, pins=pins)


def _as_map(value: Any) -> dict[str, Any]:
    return dict(value) if isinstance(value, Mapping) else {}
