"""A price table as users write it."""

from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from cron_runner.config.parse.settings import Settings
from cron_runner.config.parse.values import (
    COST_KEYS,
    Amount,
    AnyCase,
    Text,
    ValuePath,
    above_zero,
    amount,
    parsed,
)
from cron_runner.spend.amounts import ZERO
from cron_runner.spend.prices import By, Counting, Plus, Price, Times
from cron_runner.spend.spelling import closest, is_near_miss
from cron_runner.spend.terms import EVERY_OTHER_TOOL


def _range(value: Any) -> tuple[Decimal, Decimal]:
    ends = value if isinstance(value, list) else [value, value]
    if len(ends) != 2 or amount(ends[0]) > amount(ends[1]):
        raise ValueError("write a range as two numbers, low first, such as [5, 20]")
    return amount(ends[0]), amount(ends[1])


Range = Annotated[tuple[Decimal, Decimal], parsed(_range, float | str | list[float])]


class ByEntry(Settings):
    argument: ValuePath
    values: Annotated[dict[str, Amount], above_zero("list at least one value with its price")]


class PlusEntry(Settings):
    never_empty = ("contains", "credits")

    argument: ValuePath
    contains: Text = ""
    credits: Amount


class TimesEntry(Settings):
    never_empty = ("per", "default")

    argument: ValuePath
    per: Annotated[Amount, above_zero()] = Decimal(1)
    default: Annotated[Amount, above_zero()] = ZERO
    count: Annotated[Counting, AnyCase] | None = None

    def times(self) -> Times:
        return Times(self.argument, self.per, self.default or None, self.count)


class CostEntry(Settings):
    never_empty = ("credits", "by", "plus", "times", "reported")

    credits: Range = (ZERO, ZERO)
    note: Text | None = None
    by: ByEntry | None = None
    plus: Annotated[
        tuple[PlusEntry, ...],
        BeforeValidator(lambda value: [value] if isinstance(value, dict) else value),
    ] = ()
    times: TimesEntry | None = None
    reported: ValuePath = ""
    reported_final: bool = False

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        for key in ("by", "times"):
            if key in self.model_fields_set and getattr(self, key) is None:
                raise ValueError(f"`{key}` is empty; indent its `argument` under it, or remove it")
        if "credits" not in self.model_fields_set and not self.by:
            raise ValueError("needs `credits`; add it")
        if self.reported_final and not self.reported:
            raise ValueError("`reported_final` needs `reported`, the path to the true cost")
        return self

    def price(self) -> Price:
        low, high = self.credits
        if self.by and "credits" not in self.model_fields_set:
            low, high = min(self.by.values.values()), max(self.by.values.values())
        return Price(
            low,
            high,
            self.note,
            by=By(self.by.argument, self.by.values) if self.by else None,
            plus=tuple(Plus(one.argument, one.contains or None, one.credits) for one in self.plus),
            times=self.times.times() if self.times else None,
            reported=self.reported or None,
            reported_final=self.reported_final,
        )


def _tool_name(key: str) -> str:
    if is_near_miss(key, *COST_KEYS):
        meant = closest(key, COST_KEYS)
        raise ValueError(f"is a setting, not a tool; write `{meant}` level with `tool_costs`")
    if key != EVERY_OTHER_TOOL and any(mark in key for mark in "*?["):
        raise ValueError('is a pattern; name each tool, or use "*" for all that are not listed')
    return key


def _long_form(cost: Any) -> Any:
    return cost if isinstance(cost, dict) else {"credits": cost}


Cost = Annotated[CostEntry, BeforeValidator(_long_form, float | str | list[float] | CostEntry)]
CostTable = dict[Annotated[str, AfterValidator(_tool_name)], Cost]
