"""Providers' habits, as their docs describe them."""

import copy
from decimal import Decimal

import jsonschema
import pytest

from cron_runner.models import chat
from cron_runner.models.schemas import adapt
from cron_runner.spend.tokens import Usage
from cron_runner.spend.usage import Report, StreamedReport

ANSWER = {"choices": [{"message": {"role": "assistant", "content": "Hi."}}]}


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}, Usage(10, 105)),
        (
            {"prompt_tokens": 10, "completion_tokens": 5, "prompt_cache_hit_tokens": 8},
            Usage(10, 5, 8),
        ),
        (
            {
                "prompt_tokens": 10,
                "completion_tokens": 5,
                "prompt_tokens_details": {"cached_tokens": 3, "cache_write_tokens": 4},
            },
            Usage(10, 5, 3, 4),
        ),
        ({"prompt_tokens": 0, "completion_tokens": 0}, None),
        ({"prompt_tokens": 10, "completion_tokens": -5}, None),
        (None, None),
    ],
)
def test_usage_counts_thinking_and_caches_or_is_distrusted(usage, expected):
    assert chat.reply(ANSWER | {"usage": usage}).usage == expected


def test_openrouters_cost_includes_the_upstream_bill_for_an_own_key():
    usage = {"cost": 0.01, "cost_details": {"upstream_inference_cost": 0.2}}
    assert chat.reply(ANSWER | {"usage": usage}).report.billed_usd == Decimal("0.01")
    assert chat.reply(ANSWER | {"usage": usage | {"is_byok": True}}).report.billed_usd == Decimal(
        "0.21"
    )


STREAMS = {
    "chat": [
        {"choices": [{"delta": {}}], "usage": {"prompt_tokens": 10, "completion_tokens": 1}},
        {"choices": [{"finish_reason": "stop"}], "usage": None, "service_tier": "priority"},
        {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 70}},
    ],
    "responses": [
        {"type": "response.created", "response": {"service_tier": "auto", "usage": None}},
        {
            "type": "response.incomplete",
            "response": {
                "service_tier": "priority",
                "usage": {"input_tokens": 10, "output_tokens": 70},
            },
        },
    ],
    "messages": [
        {
            "type": "message_start",
            "message": {"usage": {"input_tokens": 10, "output_tokens": 1, "speed": "fast"}},
        },
        {"type": "ping"},
        {"type": "message_delta", "usage": {"input_tokens": None, "output_tokens": 70}},
    ],
}


@pytest.mark.parametrize("api", STREAMS)
def test_a_stream_reports_its_usage_only_once_it_is_final(api):
    stream = StreamedReport(api)
    for event in STREAMS[api]:
        assert stream.report().usage is None
        stream.add(event)
    modes = {"speed": "fast"} if api == "messages" else {"service_tier": "priority"}
    assert stream.report() == Report(Usage(10, 70), modes)


def test_geminis_turn_keeps_its_signature_and_gains_ids():
    call = {
        "id": "",
        "function": {"name": "t", "arguments": '{"a": 1}'},
        "extra_content": {"thought_signature": "s"},
    }
    message = {
        "role": "assistant",
        "reasoning_content": "Hm.",
        "tool_calls": [call, copy.deepcopy(call)],
    }
    reply = chat.reply({"choices": [{"message": copy.deepcopy(message), "finish_reason": "stop"}]})
    ids = [each.pop("id") for each in reply.items[0]["tool_calls"]]
    assert ids == [call.id for call in reply.calls]
    assert len(set(ids) - {""}) == 2
    assert reply.items == [
        message | {"tool_calls": [{key: call[key] for key in call.keys() - {"id"}}] * 2}
    ]


def test_a_schema_with_alternatives_at_its_root_becomes_one_object():
    by_url = {
        "properties": {"kind": {"const": "url"}, "url": {"type": "string"}},
        "required": ["url"],
    }
    by_ids = {"properties": {"kind": {"const": "ids"}, "ids": {"type": "array"}}}
    schema = {
        "oneOf": [{"$ref": "#/$defs/by_url"}, by_ids],
        "allOf": [
            {"properties": {"propertyNames": {"propertyNames": {}}}, "required": ["propertyNames"]}
        ],
        "$defs": {"by_url": by_url},
    }
    adapted = adapt(schema, "gemini")
    assert adapted.keys() == {"type", "properties", "required", "$defs"}
    assert (adapted["properties"]["ids"], adapted["properties"]["propertyNames"]) == (
        {"type": "array", "items": {}},
        {},
    )
    for arguments in {"kind": "url", "url": "u"}, {"kind": "ids", "ids": [1]}:
        jsonschema.validate(arguments | {"propertyNames": {}}, adapted)
