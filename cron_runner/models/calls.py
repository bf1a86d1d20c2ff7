"""Reads a turn's tool calls, and repairs their slips in place so that the turn can be sent back."""

import secrets
from typing import Any

import msgspec

from cron_runner.models.turns import Item, ToolCall
from cron_runner.spend.json_values import as_json, is_shallow


class Calls:
    """The calls of one turn, each under an id of its own."""

    def __init__(self) -> None:
        self.found: list[ToolCall] = []
        self._by_given_id: dict[str, list[tuple[str, Any]]] = {}

    def add(self, holder: Item, id_key: str, name: Any, arguments: Item | None) -> bool:
        """Take a call whose id is in `holder`. Return False if it only repeats an earlier one."""
        call_id, name = str(holder.get(id_key) or ""), str(name or "")
        earlier = self._by_given_id.setdefault(call_id, [])
        if call_id and (name, arguments) in earlier:
            return False
        if earlier or not call_id:  # Gemini may send none
            call_id = f"call_{secrets.token_hex(8)}"
        earlier.append((name, arguments))
        holder[id_key] = call_id
        self.found.append(ToolCall(call_id, name, arguments))
        return True


def parse_arguments(written: Any) -> Item | None:
    """Read arguments that are an object, or JSON text that may have been encoded twice."""
    if written is None:
        return {}
    for _ in range(2):
        if isinstance(written, str):
            is_empty = written.strip() in ("", "null")
            written = {} if is_empty else as_json(written, is_lenient=True)
    if not (isinstance(written, dict) and is_shallow(written)):
        return None
    # A lenient reading lets in NaN and infinity, which would be sent as null.
    return written if as_json(msgspec.json.encode(written)) == written else None


def repair_arguments(function: Item) -> Item | None:
    """Return a function's arguments, and leave JSON text there: llama.cpp fails on any other."""
    written = function.get("arguments")
    arguments = parse_arguments(written)
    if not (arguments and isinstance(written, str) and as_json(written) == arguments):
        function["arguments"] = msgspec.json.encode(arguments or {}).decode()
    return arguments
