"""Streams, as real servers write them, come to the turn that would have been sent whole."""

import json

import pytest

from cron_runner.models import chat, messages, responses
from cron_runner.models.reader import ReplyReader
from cron_runner.models.turns import ModelError
from tests.rig.model import RENDERERS
from tests.rig.streams import events_of

APIS = {"chat": chat, "messages": messages, "responses": responses}
A, B = '{"a": 1}', '{"a": 2}'


def read(api, stream, size=7):
    reader = ReplyReader(api)
    for start in range(0, len(stream), size):
        reader.feed(stream[start : start + size])
    reader.feed(b"", is_last=True)
    return APIS[api].reply(reader.document())


def chat_stream(*deltas):
    choices = [*({"delta": each} for each in deltas), {"delta": {}, "finish_reason": "stop"}]
    return "".join(f"data: {json.dumps({'choices': [each]})}\n\n" for each in choices).encode()


def part(arguments, name=None, **more):
    return {"function": {"name": name, "arguments": arguments}, **more}


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("calls", [[], [("1", "t", {"a": "é"}), ("2", "t", {})]])
def test_a_stream_equals_the_whole_reply_and_no_start_of_it_does(api, calls):
    whole = RENDERERS[api](None if calls else "Héllo.", calls, 10, 5, False)
    events = list(events_of(api, whole, {"stream_options": {"include_usage": True}}))
    stream = b"\xef\xbb\xbf: wait\n\n" + b"".join(events)
    assert read(api, stream) == read(api, stream.replace(b"\n", b"\r\n")) == APIS[api].reply(whole)
    assert read(api, b"\n " + json.dumps(whole).encode()) == read(api, stream)
    last = {"chat": 3, "messages": 2, "responses": 1}[api]
    for count in range(1, len(events) - last + 1):
        with pytest.raises(ModelError, match="ended early"):
            read(api, b"".join(events[:count]))


@pytest.mark.parametrize(
    ("parts", "values"),
    [
        ([part(A, "t"), part(B, "t")], [1, 2]),
        ([part(A, "t", index=0), part(A, "t", index=0)], [1, 1]),
        (
            [
                part("", "t", id="x", index=0),
                part(A, index=0),
                part("", "t", id="y", index=0),
                part(B, index=0),
            ],
            [1, 2],
        ),
        (
            [
                part('{"a"', "t", id="x"),
                part('{"a"', "t", id="y"),
                part(":1}", id="x"),
                part(":2}", id="y"),
            ],
            [1, 2],
        ),
        (
            [
                part('{"a"', "t", id="x", index=0),
                part(":1}", "t", id="x", index=0),
                part("", "t", id="x", index=0),
            ],
            [1],
        ),
        ([part('{"a"', "t", id="x", index=0), part(":1}", id="y", index=0)], [1]),
        ([part('{"a"', "t", id="x", index=0), part(":1}", index=1)], [1]),
        ([part(A, "t", id="x", index=0), part(B, "t", id="x", index=1)], [1, 2]),
        ([part(A, "t", id="x", index=0), part(A, "t", id="x", index=1)], [1]),
        ([part(A, "t", id="x", index=0), part(A, "t", id="x", index=0)], [1]),
        ([part("{}", "t", id="x", index=0), part(A, "t", id="x", index=0)], [1]),
        ([part(A, "t", id="x", index=0), part(A, index=0), part("{}", index=0)], [1]),
        ([part({"a": 1}, "t"), part(json.dumps(B), "t")], [1, 2]),
    ],
)
def test_slips_in_calls_neither_lose_one_nor_make_one_twice(parts, values):
    reply = read("chat", chat_stream(*({"tool_calls": [each]} for each in parts)))
    assert [call.arguments for call in reply.calls] == [{"a": value} for value in values]
    sent_back = reply.items[0]["tool_calls"]
    assert [json.loads(each["function"]["arguments"])["a"] for each in sent_back] == values
    assert [each["id"] for each in sent_back] == list({call.id: 1 for call in reply.calls})


def test_reasoning_and_signatures_are_put_together():
    def detail(**fields):
        return {"type": "reasoning.text", "index": 0, **fields}

    sealed = {"type": "reasoning.encrypted", "index": 0, "data": "d"}
    signed = {"extra_content": {"google": {"thought_signature": "g"}}}
    stream = chat_stream(
        {"reasoning_content": "H", "reasoning_details": [detail(text="H", signature="")]},
        {
            "reasoning_content": "m.",
            "reasoning_details": [detail(text="m."), detail(signature="s")],
        },
        {"reasoning_content": None, "reasoning_details": [detail(text="So."), sealed]},
        {"tool_calls": [part(A, "t", id="x", index=0), {"index": 0} | signed]},
    )
    assert read("chat", stream).items == [
        {
            "role": "assistant",
            "content": None,
            "reasoning_content": "Hm.",
            "reasoning_details": [detail(text="Hm.", signature="s"), detail(text="So."), sealed],
            "tool_calls": [part(A, "t", id="x", type="function") | signed],
        }
    ]


def test_halves_of_an_emoji_are_joined_or_replaced():
    stream = chat_stream({"content": "a\ud83d"}, {"content": "\ude00 b\ud83d"})
    assert read("chat", stream).text == "a😀 b?"
    assert read("chat", b'{"choices": [{"message": {"content": "b\\ud83d"}}]}').text == "b?"


def test_a_broken_event_is_not_skipped():
    with pytest.raises(ModelError, match="broken event"):
        read("chat", b'data: {"choices": [{"del\n\n' + chat_stream({"content": "rest"}))
