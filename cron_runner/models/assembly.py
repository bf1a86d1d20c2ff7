"""Puts the events of a stream together, into the reply that the provider would have sent whole."""

from abc import ABC, abstractmethod
from typing import Any

import msgspec

from cron_runner.models.turns import Item
from cron_runner.spend.json_values import as_json
from cron_runner.spend.usage import ApiName


class Assembly(ABC):
    def __init__(self) -> None:
        self.has_begun = False
        """Whether the provider may have billed something by now."""
        self.is_whole = False
        """Whether the turn has its finish reason. The usage may be yet to come."""
        self.is_thinking = False
        self.thought = 0
        self.written = 0
        """Both in characters."""

    @abstractmethod
    def add(self, event: Item) -> None: ...

    @abstractmethod
    def fields(self) -> Item:
        """Return the fields of the reply that hold the turn and its finish reason."""

    def _count(self, text: Any, *, is_thinking: bool) -> None:
        self.is_thinking = is_thinking
        size = len(text) if isinstance(text, str) else 0
        if is_thinking:
            self.thought += size
        else:
            self.written += size


class _Text(list[str]):
    """The pieces of a string, which are joined once at the end."""


def _extend(holder: Item, key: str, piece: str) -> None:
    pieces = holder.get(key)
    if not isinstance(pieces, _Text):
        pieces = holder[key] = _Text([pieces] if isinstance(pieces, str) else [])
    pieces.append(piece)


def _joined(holder: Item) -> Item:
    return {key: "".join(each) if isinstance(each, _Text) else each for key, each in holder.items()}


def _merge(holder: Item, more: Item) -> None:
    for key, value in more.items():
        if isinstance(value, dict) and isinstance(holder.get(key), dict):
            _merge(holder[key], value)
        elif isinstance(value, list) and isinstance(holder.get(key), list):
            holder[key] += value
        elif value or key not in holder:
            holder[key] = value


class _ChatCall:
    def __init__(self, *, may_be_an_echo: bool) -> None:
        self.id = self.name = ""
        self.pieces: list[str] = []
        self.others: Item = {}
        self.may_be_an_echo = may_be_an_echo

    def has_whole_arguments(self) -> bool:
        ends_well = bool(self.pieces) and self.pieces[-1].rstrip().endswith("}")
        return ends_well and as_json("".join(self.pieces)) is not None

    def is_named_by(self, call_id: str, name: str) -> bool:
        return name == self.name and (call_id == self.id or not (call_id and self.id))

    def is_followed_by(self, call_id: str, name: str) -> bool:
        """Whether a delta starts another call. Some servers repeat the name in every delta."""
        if not (name and self.name):
            return False
        if not self.is_named_by(call_id, name):
            return True
        return self.has_whole_arguments() and not (call_id and self.pieces == ["{}"])

    def add_arguments(self, piece: str) -> None:
        if piece.startswith("{") and self.has_whole_arguments():
            if piece != "{}":  # what came before was a placeholder, or is being sent again
                self.pieces = [piece]
        elif piece:
            self.pieces.append(piece)

    def whole(self) -> Item:
        function = {"name": self.name, "arguments": "".join(self.pieces)}
        return self.others | {"id": self.id, "type": "function", "function": function}


class _Chat(Assembly):
    _TEXTS = ("content", "refusal", "reasoning", "reasoning_content", "reasoning_text")

    def __init__(self) -> None:
        super().__init__()
        self._message: Item = {"role": "assistant", "content": None}
        self._parts: list[Item] = []
        self._details: list[Item] = []
        self._calls: list[_ChatCall] = []
        self._by_index: dict[Any, _ChatCall] = {}
        self._finish: Item = {}

    def add(self, event: Item) -> None:
        if not (choices := event.get("choices")):
            return
        self.has_begun = True
        choice = choices[0]
        delta = choice["delta"] if "delta" in choice else choice.get("message")
        for key, value in (delta or {}).items():
            if value is not None and key not in ("role", "index"):
                self._add_field(key, value)
        if choice.get("finish_reason"):
            self.is_whole = True
            self._finish = self._finish or choice

    def fields(self) -> Item:
        message = _joined(self._message)
        if self._parts:
            text = [{"type": "text", "text": message["content"]}] if message["content"] else []
            message["content"] = self._parts + text
        if self._details:
            message["reasoning_details"] = [_joined(each) for each in self._details]
        if calls := [each for each in self._calls if each.pieces or not each.may_be_an_echo]:
            message["tool_calls"] = [each.whole() for each in calls]
        return {"choices": [self._finish | {"message": message}]}

    def _add_field(self, key: str, value: Any) -> None:
        if key in self._TEXTS and isinstance(value, str):
            _extend(self._message, key, value)
            if value:
                self._count(value, is_thinking=key.startswith("reasoning"))
        elif key == "tool_calls":
            for each in value:
                self._add_call(each)
        elif key == "reasoning_details":
            for each in value:
                self._add_detail(each)
        elif key == "content":
            for each in value:
                self._add_part(each)
        else:
            _merge(self._message, {key: value})

    def _add_part(self, part: Item) -> None:
        """Add a part of the content, as Mistral sends its thinking."""
        if part.get("type") == "text":
            self._add_field("content", part["text"])
        elif self._parts and part.get("type") == self._parts[-1].get("type") == "thinking":
            _merge(self._parts[-1], part)
        else:
            self._parts.append(part)

    def _add_detail(self, detail: Item) -> None:
        """Add to OpenRouter's reasoning. `index` may stay 0, so a signature ends a block."""
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        last = self._details[-1] if self._details else {}
        is_same = all(last.get(each) == detail.get(each) for each in ("type", "index"))
        if key and is_same and not (last.get("signature") and detail.get(key)):
            _extend(last, key, detail.pop(key, None) or "")
            _merge(last, detail)
        else:
            self._details.append(detail)

    def _add_call(self, delta: Item) -> None:
        index, call_id = delta.pop("index", None), str(delta.pop("id", None) or "")
        function = delta.pop("function", None) or {}
        name, piece = function.get("name") or "", function.get("arguments")
        if not isinstance(piece, str):
            piece = "" if piece is None else msgspec.json.encode(piece).decode()
        call = self._by_index.get(index)
        if call and call_id and call_id != call.id:
            call = next((each for each in reversed(self._calls) if each.id == call_id), call)
        elif call is None and self._calls and not (call_id or name):
            call = self._calls[-1]
        if call is None or call.is_followed_by(call_id, name):
            call = _ChatCall(may_be_an_echo=bool(call and call.is_named_by(call_id, name)))
            self._calls.append(call)
        self._by_index[index] = call
        call.id, call.name = call.id or call_id, call.name or name
        call.add_arguments(piece)
        _merge(call.others, delta)
        self._count(piece, is_thinking=False)


class _Messages(Assembly):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: list[Item] = []
        self._by_index: dict[Any, Item] = {}
        self._ending: Item = {}

    def add(self, event: Item) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            self._add_delta(self._by_index[event.get("index")], event["delta"])
        elif kind == "content_block_start":
            block = self._by_index[event.get("index")] = event["content_block"]
            self._blocks.append(block)
            self.is_thinking = "thinking" in block["type"]
        elif kind == "message_start":
            self._blocks += event["message"].get("content") or ()
        elif kind == "message_delta":
            _merge(self._ending, event.get("delta") or {})
            self.is_whole = bool(self._ending.get("stop_reason"))
        self.has_begun = self.has_begun or kind != "ping"

    def fields(self) -> Item:
        blocks = [_joined(block) for block in self._blocks]
        for block in blocks:
            if written := block.pop("partial_json", None):
                # Our own calls are read later, so that broken ones can be told from empty ones.
                block["input"] = written if block["type"] == "tool_use" else as_json(written)
        return self._ending | {"content": blocks}

    def _add_delta(self, block: Item, delta: Item) -> None:
        for key, value in delta.items():
            if key == "citation":
                block["citations"] = [*(block.get("citations") or ()), value]
            elif key != "type" and isinstance(value, str):
                _extend(block, key, value)
                if key != "signature":
                    self._count(value, is_thinking=key == "thinking")


class _Responses(Assembly):
    _ENDS = ("response.completed", "response.incomplete", "response.failed")

    def __init__(self) -> None:
        super().__init__()
        self._done: list[Item] = []
        self._ending: Item = {}

    def add(self, event: Item) -> None:
        kind = event.get("type", "")
        if kind.endswith(".delta"):
            self.has_begun = True
            self._count(event.get("delta"), is_thinking="reasoning" in kind)
        elif kind == "response.output_item.added":
            self.has_begun = True
            self.is_thinking = event["item"].get("type") == "reasoning"
        elif kind == "response.output_item.done":
            self._done.append(event["item"])
        elif kind in self._ENDS:
            self.is_whole = True
            self._ending = {"status": kind.removeprefix("response.")} | event["response"]

    def fields(self) -> Item:
        # Some servers leave the output out of the last event.
        return self._ending | {"output": self._ending.get("output") or self._done}


def assembly_for(api: ApiName) -> Assembly:
    if api == "chat":
        return _Chat()
    return _Messages() if api == "messages" else _Responses()
