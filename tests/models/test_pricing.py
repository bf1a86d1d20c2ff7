"""The rules for a hold and a bill, on requests and replies from any sender."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cron_runner.config.resolve.model_prices import pricing_for
from cron_runner.config.resolve.providers import PROVIDERS
from cron_runner.config.schema.model import ModelEntry
from cron_runner.spend.surcharges import unbounded_parts
from cron_runner.spend.tokens import Usage
from cron_runner.spend.usage import Report, StreamedReport, read_report

NOW = datetime(2027, 1, 2, 0, 59, tzinfo=UTC)
MILLION_OUT = Usage(1, 10**6, cache_read_tokens=1)


def listed(label):
    provider, _, name = label.partition("/")
    known = PROVIDERS[provider]
    return pricing_for(ModelEntry(), name, provider, known.base_url, known.api)


def said(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


@pytest.mark.parametrize(
    ("request_", "paths"),
    [
        ({"tools": [{"type": "function"}, {"type": "web_search"}]}, [("tools", 1)]),
        ({"tools": [{"name": "t", "input_schema": {}}, {"type": "bash_20250124"}]}, []),
        ({"tools": [{"googleSearch": {}}]}, [("tools", 0)]),
        ({"tools": [{"type": "tool_search", "execution": "client"}]}, []),
        (
            {"input": [{"type": "additional_tools", "tools": [{"type": "mcp"}]}]},
            [("input", 0, "tools", 0)],
        ),
        ({"input": [{"type": "item_reference", "id": "i"}]}, [("input", 0)]),
        (said({"type": "image", "source": {"type": "url"}}), [("messages", 0, "content", 0)]),
        (said({"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}), []),
        (said({"type": "tool_use", "input": {"tools": [{"type": "file"}]}}), []),
        ({"context_management": {"edits": [{"type": "clear_thinking_20251015"}]}}, []),
        ({"context_management": [{"type": "compaction"}]}, [("context_management",)]),
        ({"n": 1, "previous_response_id": None}, []),
        ({"n": 2}, [("n",)]),
    ],
)
def test_what_no_hold_can_bound_is_found_by_its_path(request_, paths):
    assert [each.path for each in unbounded_parts(request_)] == paths


@pytest.mark.parametrize(
    ("asked", "shown", "usd"),
    [
        ("flex", {"service_tier": "flex"}, 5),
        ("flex", {}, 10),
        ("priority", {"service_tier": "default"}, 10),
        ("fast", {}, 20),
        ("auto", {"service_tier": "priority"}, 20),
    ],
)
def test_the_reply_settles_the_tier_and_a_doubt_costs_the_dearer(asked, shown, usd):
    pricing = listed("openai/gpt-5")
    bound = pricing.bound({"service_tier": asked}, 1, NOW)
    bill = pricing.bill(bound, 10**6, Report(MILLION_OUT, shown), NOW)
    assert round(bill.cost, 2) == usd
    assert bill.cost <= bound.worst_case(10**6)


def test_the_tier_is_pinned_only_where_priority_has_no_known_price():
    assert listed("openai/gpt-5").bound({}, 1, NOW).fields(9) == {}
    assert listed("openai/gpt-5-nano").bound({}, 1, NOW).fields(9) == {"service_tier": "default"}


def test_a_hold_covers_a_request_that_ends_in_peak_hours():
    pricing, report = listed("deepseek/deepseek-v4-pro"), Report(MILLION_OUT)
    bound = pricing.bound({}, 1, NOW)
    off_peak = pricing.bill(bound, 10**6, report, NOW).cost
    peak = pricing.bill(bound, 10**6, report, NOW + timedelta(minutes=2)).cost
    assert off_peak < peak <= bound.worst_case(10**6)


def test_a_hold_covers_a_cache_that_lasts_an_hour():
    pricing = listed("anthropic/claude-sonnet-5-5")
    bound = pricing.bound(said({"type": "text", "cache_control": {"ttl": "1h"}}), 1000, NOW)
    bill = pricing.bill(bound, 0, Report(Usage(1000, 0, 0, 1000, 1000)), NOW)
    assert Decimal("0.004") == bill.cost <= bound.worst_case(0)


def test_a_thinking_budget_stays_below_a_cap_that_shrank():
    thinking = {"type": "enabled", "budget_tokens": 31_999}
    bound = listed("anthropic/claude-sonnet-4-5").bound({"thinking": thinking}, 1, NOW)
    cap = bound.cap_within(Decimal(0), 32_000)
    assert 1024 <= bound.fields(cap)["thinking"]["budget_tokens"] < cap
    assert bound.fields(32_000) == {}


def test_a_web_search_that_a_reply_shows_costs_its_listed_fee():
    pricing = listed("anthropic/claude-sonnet-5-5")
    usage = {"input_tokens": 500, "output_tokens": 0, "server_tool_use": {"web_search_requests": 3}}
    report = read_report("messages", {"usage": usage})
    assert pricing.bill(pricing.bound({}, 500, NOW), 9, report, NOW).cost == Decimal("0.031")


FIELDS = """model tools type content messages input output usage service_tier speed provider
max_price prompt thinking budget_tokens plugins id cache_control ttl iterations response cost
input_tokens output_tokens prompt_tokens total_tokens cache_read_input_tokens"""
KEYS = st.sampled_from(FIELDS.split())
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=12,
)


@given(st.dictionaries(KEYS, ANY_JSON), st.sampled_from(["chat", "responses", "messages"]))
def test_a_body_of_any_shape_has_a_hold_and_a_bill(body, api):
    pricing, stream = listed("openrouter/openai/gpt-5"), StreamedReport(api)
    bound = pricing.bound(body, 100, NOW)
    stream.add(body)
    assert bound.worst_case(100) > 0 and "provider" in bound.fields(100)
    for report in read_report(api, body), stream.report():
        assert pricing.bill(bound, 100, report, NOW).cost >= 0
