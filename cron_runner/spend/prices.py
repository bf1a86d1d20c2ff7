"""What one call costs, worked out from its arguments before it is sent."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import ROUND_CEILING, Decimal, InvalidOperation
from typing import Any

from cron_runner.spend.amounts import MOST_PLACES, TOO_LARGE, ZERO, plain


class Unpriced(Exception):
    """The arguments do not bound the price. The text never quotes them."""


@dataclass(frozen=True)
class Quote:
    cost: Decimal
    working: str | None = None
    """How the arguments set the cost. It holds only counts and words from the price table."""


@dataclass(frozen=True)
class By:
    """The base price, chosen by an argument's value."""

    argument: str
    values: Mapping[str, Decimal]

    def choice(self, arguments: Mapping[str, Any]) -> str | None:
        given = _spelling(look_up(arguments, self.argument))
        matches = (value for value in self.values if _spelling(value) == given)
        return max(matches, key=self.values.__getitem__, default=None)


@dataclass(frozen=True)
class Plus:
    """A surcharge for an argument that is set, or that contains a value."""

    argument: str
    contains: str | None
    credits: Decimal

    def applies(self, arguments: Mapping[str, Any]) -> bool:
        given = look_up(arguments, self.argument)
        if self.contains is None:
            return bool(given) or given == {}
        if isinstance(given, str):
            return self.contains.lower() in given.lower()
        return _holds(given, _spelling(self.contains))


@dataclass(frozen=True)
class Times:
    """A multiplier: one for each `per` of an argument's count, rounded up."""

    argument: str
    per: Decimal
    default: Decimal | None

    def count(self, arguments: Mapping[str, Any]) -> Decimal:
        given = look_up(arguments, self.argument)
        if given is None:
            if self.default is None:
                raise Unpriced(f"its price depends on '{self.argument}', which was left out")
            return self.default
        count = as_number(given)
        if count is None and isinstance(given, str | list):
            count = Decimal(len(given))
        if count is None or not count.is_finite() or not 0 < count < TOO_LARGE:
            raise Unpriced(f"its price depends on '{self.argument}', which is no count above 0")
        return count


@dataclass(frozen=True)
class Price:
    low: Decimal = ZERO
    high: Decimal = ZERO
    note: str | None = None
    by: By | None = None
    plus: tuple[Plus, ...] = ()
    times: Times | None = None
    reported: str | None = None
    reported_final: bool = False

    @property
    def dearest_unit(self) -> Decimal:
        """The most that a call can cost before `times`."""
        base = max([self.high, *(self.by.values.values() if self.by else ())])
        return base + sum(plus.credits for plus in self.plus)

    @property
    def is_free(self) -> bool:
        return not self.dearest_unit and not self.reported

    def quote(self, arguments: Mapping[str, Any]) -> Quote:
        if not (self.by or self.plus or self.times):
            return Quote(self.high)
        cost, working = self.high, plain(self.high)
        if self.by and (choice := self.by.choice(arguments)) is not None:
            cost = self.by.values[choice]
            working = f"{plain(cost)} for {self.by.argument} {choice}"
        for plus in self.plus:
            if plus.applies(arguments):
                cost += plus.credits
                working += f" + {plain(plus.credits)} for {plus.contains or plus.argument}"
        if self.times:
            count = self.times.count(arguments)
            units = max((count / self.times.per).to_integral_value(ROUND_CEILING), Decimal(1))
            cost *= units
            working = f"({working})" if " " in working else working
            working += f" × {plain(units)} for {self.times.argument} {count:.15g}"
        if cost >= TOO_LARGE:
            raise Unpriced("its price is too large to count")
        return Quote(cost, working)

    def describe(self, unit: str) -> str:
        """The rule in words, as in `5-20 credits (per animation)`."""
        ends = dict.fromkeys([plain(self.low), plain(self.high)])
        words = f"{'-'.join(ends)} {unit}"
        if self.by:
            choices = ", ".join(f"{name} {plain(cost)}" for name, cost in self.by.values.items())
            words += f" by {self.by.argument} ({choices})"
        for plus in self.plus:
            condition = f"{plus.contains} in {plus.argument}" if plus.contains else plus.argument
            words += f", plus {plain(plus.credits)} with {condition}"
        if self.times:
            words += f", for each {plain(self.times.per)} of {self.times.argument}"
            if self.times.default is not None:
                words += f" ({plain(self.times.default)} if left out)"
        return f"{words} ({self.note})" if self.note else words


FREE = Price()


def look_up(data: Any, path: str) -> Any:
    """The value at a dotted path, or None."""
    if isinstance(data, Mapping) and path in data:
        return data[path]
    for step in path.split("."):
        if isinstance(data, list) and step.isdecimal() and int(step) < len(data):
            data = data[int(step)]
        else:
            data = data.get(step) if isinstance(data, Mapping) else None
    return data


def as_number(value: Any) -> Decimal | None:
    if isinstance(value, bool) or not isinstance(value, int | float | str | Decimal):
        return None
    try:
        return Decimal(str(value))
    except InvalidOperation:
        return None


def amount_at(data: Any, path: str) -> Decimal | None:
    number = as_number(look_up(data, path))
    if number is None or not number.is_finite() or not 0 <= number < TOO_LARGE:
        return None
    return round(number, MOST_PLACES)


def _spelling(value: Any) -> Decimal | str:
    """One form for values that a server would take as equal: 2, 2.0 and "2"; "HD" and "hd"."""
    number = as_number(value)
    return number if number is not None and number.is_finite() else str(value).strip().lower()


def _holds(value: Any, wanted: Decimal | str) -> bool:
    # Firecrawl takes a format as "json" or as {"type": "json"}, so look inside.
    if isinstance(value, Mapping):
        value = [*value.values(), *(key for key, item in value.items() if item)]
    if isinstance(value, list):
        return any(_holds(item, wanted) for item in value)
    return value is not None and _spelling(value) == wanted
