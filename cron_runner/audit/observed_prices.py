"""What the logs show of each tool's true price: in its results, and in the vendor's balance."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from decimal import Decimal
from pathlib import Path

import msgspec
from msgspec import Struct

from cron_runner.log.files import blocks
from cron_runner.log.reader import Head, decode_lines, is_sane
from cron_runner.spend.amounts import MAX_PLACES, tidy

ToolName = tuple[str, str]
"""A server, and its tool."""


class _Event(Head):
    server: str | None = None
    tool: str | None = None
    reported: Decimal | None = None
    balance: Decimal | None = None


_decoder = msgspec.json.Decoder(_Event)


class Seen(Struct):
    """The least and the most that one call has cost."""

    low: Decimal
    high: Decimal
    calls: int


class _Interval(Struct):
    """The calls that a run has made to a server since its balance was read."""

    balance: Decimal
    calls: Counter[str]


class ObservedPrices:
    def __init__(self, job: str, shared: Collection[str], harmless: Collection[ToolName]) -> None:
        """Other jobs' calls count for the `shared` servers. `harmless` tools move no balance."""
        self.reported: dict[ToolName, Seen] = {}
        self.by_balance: dict[ToolName, Seen] = {}
        self._job = job
        self._shared = shared
        self._harmless = harmless
        self._intervals: defaultdict[str, dict[str, _Interval]] = defaultdict(dict)

    def read(self, paths: Iterable[Path]) -> None:
        for block in (block for path in paths for block in blocks(path, Counter())):
            if not (b'"reported"' in block or b'"balance_read"' in block or self._intervals):
                continue
            for event in decode_lines(block, _decoder)[0]:
                if event.event == "run_finished":
                    self._intervals.pop(event.run_id, None)
                elif event.job == self._job or event.server in self._shared:
                    self._add(event, (event.server or "", event.tool or ""))

    def _add(self, event: _Event, name: ToolName) -> None:
        interval = self._intervals.get(event.run_id, {}).get(name[0])
        if event.event == "call_settled" and event.reported is not None:
            _note(self.reported, name, event.reported, 1)
        elif event.event == "call_charged" and interval and name not in self._harmless:
            interval.calls[name[1]] += 1
        elif event.event == "balance_read" and event.balance is not None and is_sane(event.balance):
            if interval:
                del interval.calls[name[1]]  # the reading itself
                self._share_out(name[0], interval.balance - event.balance, interval.calls)
            self._intervals[event.run_id][name[0]] = _Interval(event.balance, Counter())

    def _share_out(self, server: str, fall: Decimal, calls: Counter[str]) -> None:
        """A fall tells a tool's price only where no other tool was called."""
        if len(calls) == 1:
            [(tool, count)] = calls.items()
            _note(self.by_balance, (server, tool), round(fall / count, MAX_PLACES), count)


def _note(seen: dict[ToolName, Seen], name: ToolName, cost: Decimal, calls: int) -> None:
    if is_sane(cost) and cost >= 0:  # a balance may have been topped up
        old = seen.get(name) or Seen(cost, cost, 0)
        seen[name] = Seen(tidy(min(old.low, cost)), tidy(max(old.high, cost)), old.calls + calls)
