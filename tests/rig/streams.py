"""Turns a model's whole reply into the events that its API would stream."""

import json


def events_of(api, reply, request):
    """Yield each event as bytes. Text and arguments come in two parts, as a real model's do."""
    for event in {"chat": _chat, "responses": _responses, "messages": _messages}[api](
        reply, request
    ):
        name = f"event: {event['type']}\n" if "type" in event else ""
        yield f"{name}data: {json.dumps(event)}\n\n".encode()
    if api == "chat":
        yield b"data: [DONE]\n\n"


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _chat(reply, request):
    head = {key: reply[key] for key in reply.keys() - {"choices", "usage"}}
    head["object"] = "chat.completion.chunk"
    [choice] = reply["choices"]
    message, deltas = choice["message"], [{"role": "assistant"}]
    if message["content"]:
        deltas += [{"content": part} for part in _halves(message["content"])]
    for index, call in enumerate(message.get("tool_calls", ())):
        first, second = _halves(call["function"]["arguments"])
        opening = call | {"index": index, "function": call["function"] | {"arguments": first}}
        rest = {"index": index, "function": {"arguments": second}}
        deltas += [{"tool_calls": [opening]}, {"tool_calls": [rest]}]
    for delta in deltas:
        yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if request.get("stream_options", {}).get("include_usage"):
        yield head | {"choices": [], "usage": reply["usage"]}


def _responses(reply, _):
    opening = reply | {"status": "in_progress", "output": [], "usage": None}
    yield {"type": "response.created", "response": opening}
    for index, item in enumerate(reply["output"]):
        place = {"output_index": index}
        yield {"type": "response.output_item.added", "item": item} | place
        for part in _halves(item["content"][0]["text"]) if item["type"] == "message" else ():
            delta = {"item_id": item["id"], "content_index": 0, "delta": part}
            yield {"type": "response.output_text.delta"} | delta | place
        yield {"type": "response.output_item.done", "item": item} | place
    yield {"type": f"response.{reply['status']}", "response": reply}


def _messages(reply, _):
    usage = reply["usage"]
    opening = reply | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    yield {"type": "message_start", "message": opening}
    for index, block in enumerate(reply["content"]):
        if block["type"] == "tool_use":
            empty, parts = {"input": {}}, _halves(json.dumps(block["input"]))
            deltas = [{"type": "input_json_delta", "partial_json": part} for part in parts]
        else:
            kind = block["type"]
            empty = {key: "" for key in (kind, "signature") if key in block}
            deltas = [{"type": f"{kind}_delta", kind: part} for part in _halves(block[kind])]
            if "signature" in block:
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
    final = {"output_tokens": usage["output_tokens"]}
    yield {"type": "message_delta", "delta": ending, "usage": final}
    yield {"type": "message_stop"}
