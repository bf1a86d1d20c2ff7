"""A scripted model that speaks all three APIs, streamed or not, and keeps its own count of the tokens it bills.

A script is a list of turns, the last of which repeats. A turn is the final text, or a list of
(tool, arguments) calls. The turn played is the number of the model's own turns in the request, so
any number of runs can share one endpoint.
"""

import json
import threading
from decimal import Decimal

from tests.rig.streams import events_of
from tests.rig.web import HANG, HANG_UP, Web

PRICE = {"input_per_mtok": 3, "output_per_mtok": 15}
CUT_OFF = "answer as scripted, but as a reply that ran out of tokens"
CUT_STREAM = "stream half of the reply, and hang up"
APIS = {"completions": "chat", "responses": "responses", "messages": "messages"}


class ScriptedModel(Web):
    def __init__(self, script, faults=(), is_wordy=False, tls=None):
        """`faults` answer the first requests, None as usual. A wordy model uses all of its cap."""
        super().__init__(tls=tls)
        self.script = script
        self.faults = iter(faults)
        self.is_wordy = is_wordy
        self.billed = Decimal(0)
        self._billing = threading.Lock()

    @property
    def requests(self):
        return [each.json for each in self.received]

    def entry(self, **more):
        return {"name": "scripted", "base_url": f"{self.url}/v1", "price": PRICE, **more}

    def results(self):
        """What the tools said, by the last request in the Chat Completions API."""
        return [each["content"] for each in self.requests[-1]["messages"] if each["role"] == "tool"]

    def fault_for(self, body):
        return next(self.faults, None)

    def script_for(self, body):
        return self.script

    def amended(self, body, reply):
        return reply

    def bill(self, body, usd):
        with self._billing:
            self.billed += usd

    def respond(self, request):
        body = request.json
        fault = self.fault_for(body)
        if fault not in (None, HANG, HANG_UP, CUT_OFF, CUT_STREAM):
            return fault
        cap = next((body[key] for key in body if key.startswith("max_")), 50)
        tokens = len(request.body) // 4, cap if self.is_wordy else min(cap, 50)
        self.bill(body, Decimal(tokens[0] * 3 + tokens[1] * 15).scaleb(-6))
        if fault in (HANG, HANG_UP):
            return fault
        history, script = body.get("messages") or body["input"], self.script_for(body)
        number = sum(
            each.get("role") == "assistant" or each.get("type") == "reasoning" for each in history
        )
        turn = script[min(number, len(script) - 1)]
        offered = [each.get("function", each).get("name", "") for each in body.get("tools", [])]
        calls = [
            (
                f"call_{number}_{index}",
                next((n for n in offered if n.endswith(tool)), tool),
                arguments,
            )
            for index, (tool, arguments) in enumerate([] if isinstance(turn, str) else turn)
        ]
        api = APIS[request.path.partition("?")[0].rpartition("/")[2]]
        render = RENDERERS[api]
        reply = render(None if calls else turn, calls, *tokens, fault == CUT_OFF)
        reply = self.amended(body, reply)
        if not body.get("stream"):
            return HANG_UP if fault == CUT_STREAM else reply
        events = list(events_of(api, reply, body))
        return iter([*events[: len(events) // 2], HANG_UP] if fault == CUT_STREAM else events)


def _text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _chat(text, calls, tokens_in, tokens_out, is_cut_off):
    message = {"role": "assistant", "content": text}
    if calls:
        message["tool_calls"] = [
            {
                "id": id,
                "type": "function",
                "function": {"name": name, "arguments": _text(arguments)},
            }
            for id, name, arguments in calls
        ]
    finish = "length" if is_cut_off else "tool_calls" if calls else "stop"
    usage = {"prompt_tokens": tokens_in, "completion_tokens": tokens_out}
    return {
        "id": "scripted",
        "object": "chat.completion",
        "created": 0,
        "model": "scripted",
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": usage | {"total_tokens": tokens_in + tokens_out},
    }


def _responses(text, calls, tokens_in, tokens_out, is_cut_off):
    output = [{"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}]
    for id, name, arguments in calls:
        output.append(
            {"type": "function_call", "call_id": id, "name": name, "arguments": _text(arguments)}
        )
    if not calls:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        output.append(
            {
                "type": "message",
                "id": "m",
                "status": "completed",
                "role": "assistant",
                "content": content,
            }
        )
    return {
        "id": "resp_1",
        "object": "response",
        "created_at": 0,
        "model": "scripted",
        "status": "incomplete" if is_cut_off else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if is_cut_off else None,
        "output": output,
        "usage": {"input_tokens": tokens_in, "output_tokens": tokens_out},
    }


def _messages(text, calls, tokens_in, tokens_out, is_cut_off):
    content = [{"type": "thinking", "thinking": "Hm.", "signature": "sealed"}]
    content += [
        {"type": "tool_use", "id": id, "name": name, "input": given} for id, name, given in calls
    ]
    content += [] if calls else [{"type": "text", "text": text}]
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "scripted",
        "content": content,
        "stop_reason": "max_tokens" if is_cut_off else "tool_use" if calls else "end_turn",
        "usage": {"input_tokens": tokens_in, "output_tokens": tokens_out},
    }


RENDERERS = {"chat": _chat, "responses": _responses, "messages": _messages}
