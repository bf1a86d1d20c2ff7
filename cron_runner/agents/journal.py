"""What a run has done so far, for a model that cannot see it in its own conversation.

It follows the transcript entry by entry, and keeps only where each result is. So memory does not
grow with the results, and a continued run knows the calls of those before it.
"""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from cron_runner.agents.transcript import Entry
from cron_runner.models.turns import ToolSpec
from cron_runner.spend.amounts import as_number

READ_RESULT = ToolSpec(
    "read_result",
    "Read on in a result that was cut, or read an earlier one. Free.",
    {
        "type": "object",
        "properties": {"call": {"type": "integer"}, "offset": {"type": "integer"}},
        "required": ["call"],
    },
)

_MAX_ARGUMENTS = 400
_MIN_EXCERPT = 80
_REMARKS = 20


class MadeCall(Struct):
    number: int
    name: str
    arguments: str
    outcome: str = "not_sent"
    fingerprint: str | None = None
    place: int | None = None
    """Where its result's entry starts in the transcript."""
    size: int = 0

    def line(self, width: int = _MAX_ARGUMENTS) -> str:
        outcome = "may have run" if self.outcome == "unknown" else self.outcome
        return f"Call {self.number}: {self.name} {self.arguments[:width]} ({outcome})"


def page(text: str, number: int, offset: int, size: int) -> str:
    """Return a part of a call's result, and say how to read on."""
    part = text[offset : offset + size]
    if (end := offset + len(part)) >= len(text):
        return part
    way_on = f'{READ_RESULT.name} {{"call": {number}, "offset": {end}}}'
    return f"{part}\n[Cut at {end:,} of {len(text):,} characters. To read on, for free: {way_on}]"


class Journal:
    def __init__(self, transcript: Path) -> None:
        self.calls: list[MadeCall] = []
        self.turn: list[MadeCall] = []
        """The calls of the latest reply."""
        self.earlier: dict[str, MadeCall] = {}
        """By fingerprint, the calls that succeeded in a conversation or a run before this one."""
        self._transcript = transcript
        self._notes = ""
        self._remarks: deque[str] = deque(maxlen=_REMARKS)

    def take(self, entry: Entry, place: int) -> None:
        """Take in an entry that was written at this place in the transcript."""
        match entry["kind"]:
            case "prompt" if entry.get("opens"):
                self.mark_earlier()
            case "notes":
                self._notes = entry["text"]
                self._remarks.clear()
            case "reply":
                if entry["text"].strip():
                    self._remarks.append(entry["text"].strip())
                self.turn = [self._add(asked) for asked in entry["requests"]]
            case "sent":
                call = self.turn[entry["position"]]
                call.outcome, call.fingerprint = "unknown", entry["fingerprint"]
            case "result":
                call = self.turn[entry["position"]]
                call.outcome, call.place = entry["outcome"], place
                call.size = entry.get("size") or len(entry["text"])

    def mark_earlier(self) -> None:
        """Take the calls so far as those of an earlier conversation, or of an earlier run."""
        done = (call for call in self.calls if call.outcome == "ok")
        self.earlier = {call.fingerprint: call for call in done if call.fingerprint}

    def call_in(self, arguments: dict[str, Any]) -> MadeCall | None:
        """Return the call that `read_result` is asked for."""
        number = _whole(arguments.get("call"))
        return self.calls[number - 1] if number and number <= len(self.calls) else None

    def read(self, arguments: dict[str, Any], size: int) -> str | None:
        """Answer `read_result`. Call 0 is the list of all calls. Return None for no such call."""
        if made := self.call_in(arguments):
            number, text = made.number, self.text_of(made)
        elif _whole(arguments.get("call")) == 0:
            number, text = 0, "\n".join(call.line() for call in self._listed())
        else:
            return None
        return (
            page(text, number, _whole(arguments.get("offset")) or 0, size) or "(There is no more.)"
        )

    def text_of(self, call: MadeCall) -> str:
        """Read a call's whole result from the disk."""
        if call.place is None:
            return "No result came."
        with self._transcript.open("rb") as file:
            file.seek(call.place)
            entry = msgspec.json.decode(file.readline())
        if path := entry.get("file"):
            # Servers can write there, so it may have become a link to a protected file, or a pipe.
            with suppress(OSError), open(path, "rb", opener=_open_plain_file) as file:
                return (file.read(4 * call.size) or b"").decode(errors="replace")
        return str(entry["text"])

    def summary(self, size: int) -> str:
        """Write the model's notes, every call, and as much of the results as fits in `size`."""
        notes = "\n".join(filter(None, [self._notes, *self._remarks]))[-size // 4 :]
        parts = [f"Your notes so far:\n{notes}"] if notes else []
        if calls := list(self._listed()):
            lines = _lines_within(calls, size // 2)
            shown = calls[-len(lines) :]
            room = size - len(notes) - sum(map(len, lines))
            parts.append(
                "These calls are made and paid for. Do not repeat them: "
                f"{READ_RESULT.name} gives any result again, for free."
            )
            if len(shown) < len(calls):
                parts.append(f'The earlier ones are listed by {READ_RESULT.name} {{"call": 0}}.')
            excerpts = self._excerpts(shown, room)
            parts += [f"{line}\n{text}".strip() for line, text in zip(lines, excerpts, strict=True)]
        return "\n\n".join(parts)

    def _add(self, asked: Entry) -> MadeCall:
        arguments = msgspec.json.encode(asked["arguments"]).decode()[:_MAX_ARGUMENTS]
        self.calls.append(MadeCall(len(self.calls) + 1, asked["name"], arguments))
        return self.calls[-1]

    def _listed(self) -> Iterator[MadeCall]:
        return (call for call in self.calls if call.fingerprint or call.outcome == "refused")

    def _excerpts(self, calls: list[MadeCall], room: int) -> list[str]:
        """Share half of the room among all results, and give the rest to the latest."""
        share = room // 2 // len(calls)
        sizes = [min(call.size, share) if share >= _MIN_EXCERPT else 0 for call in calls]
        room -= sum(sizes)
        for index in reversed(range(len(calls))):
            more = min(calls[index].size - sizes[index], room)
            sizes[index] += more
            room -= more
        return [
            page(self.text_of(call), call.number, 0, size) if size > 0 else ""
            for call, size in zip(calls, sizes, strict=True)
        ]


def _lines_within(calls: list[MadeCall], size: int) -> list[str]:
    """Return a line for each call, with shorter arguments or without the oldest if need be."""
    lines = [call.line(max(size // len(calls) - 50, 60)) for call in calls]
    total, first = sum(map(len, lines)), 0
    while total > size and first < len(lines) - 1:
        total -= len(lines[first])
        first += 1
    return lines[first:]


def _whole(value: Any) -> int | None:
    number = as_number(value)
    return (
        int(number) if number is not None and number.is_finite() and 0 <= number < 10**12 else None
    )


def _open_plain_file(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
