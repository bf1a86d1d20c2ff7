"""Events from blocks of lines. Foreign, torn and repeated lines never reach a total."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from decimal import Decimal
from pathlib import Path

import msgspec

from cron_runner.log.events import FORMAT_VERSION
from cron_runner.log.files import blocks
from cron_runner.spend.amounts import ZERO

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
    seq: int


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
    by: str | None = None
    amount: Decimal | None = None
    spent: msgspec.Raw = _NULL
    spend_limit: msgspec.Raw = _NULL
    spend: msgspec.Raw = _NULL

    @property
    def is_adjustment(self) -> bool:
        """Whether a person wrote this settlement. A server too may name a tool `adjustment`."""
        return self.by is not None and self.event == "call_settled"


_decoder = msgspec.json.Decoder(Event)


def pieces(line: bytes) -> list[bytes]:
    """An event may follow a torn one, or a prefix from the journal, on the same line."""
    return _START_OF_EVENT.split(line.removeprefix(b"\xef\xbb\xbf"))


class Reader:
    def __init__(self) -> None:
        self._flaws: Counter[str] = Counter()
        self._whole_through: dict[str, int] = {}
        self._ahead: dict[str, set[int]] = {}
        """By run, the events that came before their turn."""

    def batches(self, paths: Iterable[Path]) -> Iterator[list[Event]]:
        for path in paths:
            for block in blocks(path, self._flaws):
                try:
                    events = _decoder.decode_lines(block)
                except UNDECODABLE:
                    events = list(self._salvage(block, path))
                yield self._first_sightings(events)

    def warnings(self, *, may_lack_starts: bool) -> list[str]:
        warnings = [f"{flaw}: {count}" for flaw, count in self._flaws.items() if count]
        gaps = []
        for run_id, ahead in self._ahead.items():
            first = self._whole_through.get(run_id, 0) + 1
            first = min(ahead) if first == 1 and may_lack_starts else first
            if missing := max(ahead) - first + 1 - len(ahead):
                gaps.append(f"run {run_id} has a gap: {missing} of its events are missing")
        more = [f"{len(gaps) - 10} more runs have gaps"] if len(gaps) > 10 else []
        return warnings + gaps[:10] + more

    def _salvage(self, block: bytes, path: Path) -> Iterator[Event]:
        for line in block.split(b"\n"):
            if b'"v":' not in line and not b'{"v"'.startswith(line.strip() or b"-"):
                continue
            try:
                yield _decoder.decode(line)
            except UNDECODABLE:
                for piece in pieces(line):
                    try:
                        yield _decoder.decode(piece)
                    except msgspec.ValidationError:
                        self._flaws[f"{path}: malformed events, passed over"] += (
                            b'"run_id"' in piece
                        )
                    except UNDECODABLE:
                        self._flaws[f"{path}: torn lines, passed over"] += piece.startswith(b"{")

    def _first_sightings(self, events: list[Event]) -> list[Event]:
        whole_through, ahead, fresh = self._whole_through, self._ahead, []
        for event in events:
            run_id, seq = event.run_id, event.seq
            next_seq = whole_through.get(run_id, 0) + 1
            if event.v != FORMAT_VERSION:
                self._flaws[f"events of format {event.v}, left out (upgrade cron-runner)"] += 1
            elif seq == next_seq and run_id not in ahead:
                whole_through[run_id] = seq
                fresh.append(event)
            elif seq >= next_seq and self._note_out_of_turn(run_id, seq):
                fresh.append(event)
        return fresh

    def _note_out_of_turn(self, run_id: str, seq: int) -> bool:
        ahead = self._ahead.setdefault(run_id, set())
        if seq in ahead:
            return False
        ahead.add(seq)
        while (next_seq := self._whole_through.get(run_id, 0) + 1) in ahead:
            ahead.remove(next_seq)
            self._whole_through[run_id] = next_seq
        if not ahead:
            del self._ahead[run_id]
        return True
