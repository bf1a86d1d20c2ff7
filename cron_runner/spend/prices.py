"""Works out what one call costs, from its arguments, before it is sent.

Where a server could read an argument in several ways, the most expensive reading counts.
"""

from collections.abc import Mapping
from decimal import ROUND_CEILING, Decimal
from typing import Any, Literal

from msgspec import Struct

from cron_runner.spend.amounts import TOO_LARGE, ZERO, as_number, plain
from cron_runner.spend.arguments import BOOLEANS, UNREADABLE, defaults, path_of, readings
from cron_runner.spend.schema import ANY, Schema

Counting = Literal["length", "number"]


class Unpriced(Exception):
    """The arguments do not bound the price. The text never quotes them."""


class Quote(Struct, frozen=True):
    cost: Decimal
    working: str | None = None
    """How the arguments set the cost. It holds only counts and words from the price table."""
    units: Decimal = Decimal(1)
    """The multiplier that `times` came to."""


class _Argument(Struct, frozen=True):
    """What one named argument may be in one call."""

    given: list[Any]
    """Each reading of it. None means left out."""
    defaults: list[Any]
    """What the schema says that the server then uses."""
    schema: Schema

    @classmethod
    def read(cls, name: str, arguments: Mapping[str, Any], schema: Schema) -> "_Argument":
        path = schema.resolve(path_of(name))
        given = list(readings(arguments, path, schema))
        return cls(given, list(defaults(path, schema)) if None in given else [], schema.at(path))


class By(Struct, frozen=True):
    """The base price, chosen by an argument's value."""

    argument: str
    values: Mapping[str, Decimal]

    def choose(self, argument: _Argument, otherwise: Decimal) -> tuple[Decimal, str | None]:
        """Return the price and the value that set it, or `otherwise` and None."""
        choices: list[tuple[Decimal, str | None]] = []
        for given in [*argument.given, *argument.defaults]:
            alike = [name for name in self.values if given is UNREADABLE or _is_like(given, name)]
            choices += [(self.values[name], name) for name in alike]
            if not any(_is_exactly(given, name) for name in alike):
                choices.append((otherwise, None))
        return max(choices, key=lambda choice: choice[0])


class Plus(Struct, frozen=True):
    """A surcharge for an argument that is set, or that contains a value."""

    argument: str
    contains: str | None
    credits: Decimal

    def applies(self, argument: _Argument) -> bool:
        return any(map(self._matches, [*argument.given, *argument.defaults]))

    def _matches(self, given: Any) -> bool:
        if self.contains is None or given is UNREADABLE:
            return bool(given) or given == {}
        if isinstance(given, str) and self.contains.lower() in given.lower():
            return True
        return _holds(given, self.contains)


class Times(Struct, frozen=True):
    """A multiplier: one for each `per` of an argument's count, rounded up."""

    argument: str
    per: Decimal
    default: Decimal | None
    counting: Counting | None = None

    def count(self, argument: _Argument) -> Decimal:
        counts = []
        for given in argument.given:
            count = self.default if given is None else self._count_of(given, argument.schema)
            if count is None:
                fault = "was left out" if given is None else "is no count above 0"
                raise Unpriced(f"its price depends on '{self.argument}', which {fault}")
            counts.append(count)
        of_defaults = (self._count_of(each, argument.schema) for each in argument.defaults)
        return max([*counts, *filter(None, of_defaults)])

    def _count_of(self, given: Any, schema: Schema) -> Decimal | None:
        counting = self.counting
        if not counting and schema.types - {"null"} == {"number"}:
            counting = "number"  # a server may read "500 pages" as 500
        counts = []
        if counting != "number" and isinstance(given, str | list):
            counts.append(Decimal(len(given)))
        number = None if counting == "length" else as_number(given)
        if number is not None and not number.is_nan():
            counts.append(number)
        count = max(counts, default=ZERO)
        return count if 0 < count < TOO_LARGE else None


class Price(Struct, frozen=True):
    low: Decimal = ZERO
    high: Decimal = ZERO
    note: str | None = None
    by: By | None = None
    plus: tuple[Plus, ...] = ()
    times: Times | None = None
    reported: str | None = None
    reported_final: bool = False

    @property
    def is_free(self) -> bool:
        """Whether no call can cost anything. A tool that reports its cost is never free."""
        by_value = self.by.values.values() if self.by else ()
        surcharges = (plus.credits for plus in self.plus)
        return not (self.high or self.reported or any(by_value) or any(surcharges))

    @property
    def argument_names(self) -> list[str]:
        return [part.argument for part in (self.by, *self.plus, self.times) if part]

    def quote(self, arguments: Mapping[str, Any], schema: Schema = ANY) -> Quote:
        if not (self.by or self.plus or self.times):
            return Quote(self.high)
        read = {name: _Argument.read(name, arguments, schema) for name in self.argument_names}
        cost, working, units = self.high, plain(self.high), Decimal(1)
        if self.by:
            cost, choice = self.by.choose(read[self.by.argument], otherwise=self.high)
            if choice is not None:
                working = f"{plain(cost)} for {self.by.argument} {choice}"
        for plus in self.plus:
            if plus.applies(read[plus.argument]):
                cost += plus.credits
                working += f" + {plain(plus.credits)} for {plus.contains or plus.argument}"
        if self.times:
            count = self.times.count(read[self.times.argument])
            units = max((count / self.times.per).to_integral_value(ROUND_CEILING), Decimal(1))
            cost *= units
            working = f"({working})" if " " in working else working
            working += f" × {plain(units)} for {self.times.argument} {count:.15g}"
        if cost >= TOO_LARGE:
            raise Unpriced("its price is too large to count")
        return Quote(cost, working, units)

    def describe(self, unit: str) -> str:
        """Describe the price, as in `5-20 credits (per animation)`."""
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
        if self.reported:
            words += ", or what it reports"
        return f"{words} ({self.note})" if self.note else words


FREE = Price()


def _is_exactly(given: Any, name: str) -> bool:
    """Whether every server would take `given` for the value that the price table calls `name`."""
    if isinstance(given, bool):
        return name.lower() == str(given).lower()
    if isinstance(given, str):
        return given == name
    return isinstance(given, int | float) and as_number(given) == as_number(name)


def _is_like(given: Any, name: str) -> bool:
    """Whether some server could take `given` for the value that the table calls `name`."""
    return given is not None and _spelling(given) == _spelling(name)


def _spelling(value: Any) -> Decimal | str:
    """One form for 2, 2.0 and "2"; for "HD" and "hd"; and for true, 1 and "yes"."""
    word = str(value).strip().lower()
    number = Decimal(BOOLEANS[word]) if word in BOOLEANS else as_number(value)
    return number if number is not None and number.is_finite() else word


def _holds(value: Any, wanted: str) -> bool:
    # Firecrawl takes a format as "json" or as {"type": "json"}, so look inside.
    if isinstance(value, Mapping):
        value = [*value.values(), *(key for key, item in value.items() if item)]
    if isinstance(value, list):
        return any(_holds(item, wanted) for item in value)
    return _is_like(value, wanted)
