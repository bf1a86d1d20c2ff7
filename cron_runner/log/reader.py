"""Decodes events from blocks of lines. Foreign, torn and repeated lines never reach a total."""

import codecs
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec

from cron_runner.log.events import FORMAT_VERSION
from cron_runner.log.files import blocks
from cron_runner.spend.amounts import TOO_LARGE, ZERO

T = TypeVar("T")
Time = Annotated[datetime, msgspec.Meta(tz=True)]

_NULL = msgspec.Raw(b"null")
_START_OF_EVENT = re.compile(rb'(?=\{"v":\d+,"event":)')
UNDECODABLE = msgspec.MsgspecError, ValueError, RecursionError


class Head(msgspec.Struct, gc=False):
    """What every event has. A line without it is another program's."""

    v: int
    event: str
    timestamp: str
    job: str
    run_id: str
    seq: Annotated[int, msgspec.Meta(ge=0, lt=2**53)]


class Spend(msgspec.Struct):
    """One server's entry in the `spend` of a `run_finished`."""

    spent: Decimal
    unit: str
    spend_limit: Decimal | None = None


class Event(Head):
    """The fields that totals need. The rare ones stay raw until someone asks."""

    server: str | None = None
    tool: str | None = None
    unit: str = ""
    cost: Decimal | None = ZERO
    usd: Decimal | None = None
    outcome: str = ""
    charged_at: str = ""
    reported: Decimal | None = None
    taken: Decimal | None = None
    reason: str = ""
    status: str = ""
    unmetered: bool = False
    by: str | None = None
    amount: Decimal | None = None
    spent: msgspec.Raw = _NULL
    spend_limit: msgspec.Raw = _NULL
    spend: msgspec.Raw = _NULL
    item: str | None = None
    tags: msgspec.Raw = _NULL
    budget: msgspec.Raw = _NULL
    budgets: msgspec.Raw = _NULL
    resets_at: msgspec.Raw = _NULL
    error: msgspec.Raw = _NULL

    @property
    def is_adjustment(self) -> bool:
        """Whether a person wrote this settlement. A server too may name a tool `adjustment`."""
        return self.by is not None and self.event == "call_settled"


_decoder = msgspec.json.Decoder(Event)


def is_sane(amount: Decimal) -> bool:
    """Return False for an amount that only a damaged log could hold."""
    return amount.is_finite() and amount.copy_abs() < TOO_LARGE


def decode_lines(block: bytes, decoder: msgspec.json.Decoder[T]) -> tuple[list[T], list[str]]:
    """Decode every whole event in a block. Return them, and a label for each damaged one."""
    with suppress(*UNDECODABLE):
        return decoder.decode_lines(block), []
    events, flaws = [], []
    for line in block.split(b"\n"):
        is_cut_at_start = line.strip() in (b"{", b'{"', b'{"v', b'{"v"')
        if b'"v":' not in line and not is_cut_at_start:  # another program's
            continue
        with suppress(*UNDECODABLE):
            events.append(decoder.decode(line))
            continue
        # An event may follow a torn one, or a prefix from the journal, on the same line.
        for piece in _START_OF_EVENT.split(line.removeprefix(codecs.BOM_UTF8)):
            try:
                events.append(decoder.decode(piece))
            except msgspec.ValidationError:
                if b'"run_id"' in piece:
                    flaws.append("malformed events")
            except UNDECODABLE:
                if piece.startswith(b"{"):
                    flaws.append("torn lines")
    return events, flaws


class Reader:
    """Reads log files, yields each event once, and keeps count of damage and gaps."""

    def __init__(self) -> None:
        self._flaws: Counter[str] = Counter()
        self._complete_to: dict[str, int] = {}
        self._ahead: dict[str, set[int]] = {}
        """By run, the events that arrived ahead of an earlier one."""

    def batches(self, paths: Iterable[Path]) -> Iterator[list[Event]]:
        for path in paths:
            for block in blocks(path, self._flaws):
                events, flaws = decode_lines(block, _decoder)
                self._flaws.update(f"{path}: {flaw}, skipped" for flaw in flaws)
                yield self._drop_repeats(events)

    def warnings(self, *, may_lack_starts: bool) -> list[str]:
        warnings = [f"{flaw}: {count}" for flaw, count in self._flaws.items()]
        gaps = []
        for run_id, ahead in self._ahead.items():
            first = self._complete_to.get(run_id, 0) + 1
            first = min(ahead) if first == 1 and may_lack_starts else first
            if missing := max(ahead) - first + 1 - len(ahead):
                gaps.append(f"run {run_id} has a gap: {missing} of its events are missing")
        more = [f"{len(gaps) - 10} more runs have gaps"] if len(gaps) > 10 else []
        return warnings + gaps[:10] + more

    def _drop_repeats(self, events: list[Event]) -> list[Event]:
        complete_to, ahead, fresh = self._complete_to, self._ahead, []
        for event in events:
            run_id, seq = event.run_id, event.seq
            next_seq = complete_to.get(run_id, 0) + 1
            if event.v != FORMAT_VERSION:
                self._flaws[f"events of format {event.v}, left out (upgrade cron-runner)"] += 1
            elif seq == next_seq and run_id not in ahead:
                complete_to[run_id] = seq
                fresh.append(event)
            elif seq >= next_seq and self._add_out_of_order(run_id, seq):
                fresh.append(event)
        return fresh

    def _add_out_of_order(self, run_id: str, seq: int) -> bool:
        ahead = self._ahead.setdefault(run_id, set())
        if seq in ahead:
            return False
        ahead.add(seq)
        while (next_seq := self._complete_to.get(run_id, 0) + 1) in ahead:
            ahead.remove(next_seq)
            self._complete_to[run_id] = next_seq
        if not ahead:
            del self._ahead[run_id]
        return True
