"""The fields that a receipt relies on, so that a damaged event is left out in one place."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from cron_runner.log.events import FORMAT_VERSION, Fields
from cron_runner.log.reader import UNDECODABLE, Time
from cron_runner.result import Status

_Amount = Annotated[float, Meta(gt=-1e20, lt=1e20)]  # room for a sum of the largest prices
_Count = Annotated[int, Meta(ge=0, lt=10**12)]


class _Event(Struct, kw_only=True):
    v: int
    event: str
    level: str
    timestamp: Time
    job: str
    run_id: str
    seq: _Count
    item: str = ""
    message: str = ""
    error: str | None = None
    usd: _Amount = 0


class _Limit(Struct):
    spend_limit: _Amount | None
    unit: str


class _Spend(_Limit):
    spent: _Amount


class _Room(Struct):
    job: str | None
    server: str | None
    left: _Amount
    spend_limit: _Amount
    resets_at: Time | None


class _RunStarted(_Event, kw_only=True):
    limits: dict[str, _Limit]
    carried: dict[str, _Amount] = {}
    carried_usd: dict[str, _Amount] = {}
    spend_limit_overrides: dict[str, _Amount] = {}


class _RunFinished(_Event, kw_only=True):
    status: Status
    spend: dict[str, _Spend]
    duration_ms: _Count = 0
    unconverted: list[str] = []

    def __post_init__(self) -> None:
        if not self.spend.keys() >= set(self.unconverted):
            raise ValueError("it names a server that has no spend")


class _Call(_Event, kw_only=True):
    server: str
    tool: str
    call_id: str


class _Priced(_Call, kw_only=True):
    cost: _Amount
    unit: str
    pricing: str = ""
    reason: str = ""


class _Charged(_Priced, kw_only=True):
    spend_limit: _Amount | None


class _Refused(_Priced, kw_only=True):
    reason: str
    spend_limit: _Amount | None = None
    price: _Amount = 0
    budgets: list[_Room] = []


class _CallFinished(_Call, kw_only=True):
    outcome: str
    duration_ms: _Count = 0
    result_size: _Count = 0
    input_tokens: _Count = 0
    cache_read_tokens: _Count = 0
    output_tokens: _Count = 0


class _StepsLeft(_Event, kw_only=True):
    costs: dict[str, _Amount]
    usd: _Amount


class _BatchStarted(_Event, kw_only=True):
    items: _Count
    due: _Count
    done: _Count
    once: bool


class _Item(_Event, kw_only=True):
    item: str
    key: Annotated[str, Meta(pattern=r"^[0-9a-f]+$")]


class _ItemStarted(_Item, kw_only=True):
    once: bool
    failures: _Count


class _ItemFinished(_Item, kw_only=True):
    status: str
    state: str
    error: str | None


class _OutputWritten(_Event, kw_only=True):
    path: str


class _Warning(_Event, kw_only=True):
    message: str


_SHAPES: dict[str, type[_Event]] = {
    "run_started": _RunStarted,
    "run_finished": _RunFinished,
    "call_charged": _Charged,
    "call_settled": _Priced,
    "call_refused": _Refused,
    "call_finished": _CallFinished,
    "steps_left": _StepsLeft,
    "batch_started": _BatchStarted,
    "item_started": _ItemStarted,
    "item_finished": _ItemFinished,
    "output_written": _OutputWritten,
    "limit_passed": _Warning,
}


def is_well_formed(event: Fields) -> bool:
    try:
        shape = _SHAPES.get(str(event.get("event")), _Event)
        return msgspec.convert(event, shape).v == FORMAT_VERSION
    except UNDECODABLE:
        return False
