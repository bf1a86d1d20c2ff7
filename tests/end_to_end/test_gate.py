"""The gate, judged by the server's own bill."""

import json
from decimal import Decimal

import pytest

from tests.rig.home import IMAGE, image, steps

STATUS = ("get_status", {})


def test_the_call_that_would_cross_the_limit_is_never_sent(home, scripted):
    model = scripted(*[[IMAGE]] * 6, [STATUS], "Five of six.")
    home.job(model=model.entry())
    run = home.run()
    assert [each["tool"] for each in home.bill] == ["create_image"] * 5 + ["get_status"]
    assert run.code == 3
    assert run.stdout == "Five of six.\n"
    assert run.end["status"] == "refused"
    [refusal] = run.named("call_refused")
    assert (
        refusal.items()
        >= {"reason": "spend_limit", "cost": 20, "spent": 100, "spend_limit": 100}.items()
    )
    assert run.end["spend"]["shop"] == {"spent": 100, "spend_limit": 100, "unit": "credits"}
    told = model.results()[5]
    assert all(
        words in told for words in ("did not run", "20 credits", "100 of 100", "Do not retry")
    )
    assert run.events == home.events
    assert [event["seq"] for event in run.events] == list(range(1, len(run.events) + 1))


def test_each_run_has_a_fresh_ledger(home):
    home.job(steps=steps(*[IMAGE] * 5))
    assert home.run().code == 0
    assert home.run().code == 0
    assert len(home.bill) == 10


@pytest.mark.parametrize("parallel", [False, True])
def test_of_ten_calls_at_once_the_server_receives_the_first_five(home, scripted, parallel):
    model = scripted([image(n=n, seconds=0.05) for n in range(10)], "Done.")
    home.job(model=model.entry(), shop=home.vendor(supports_parallel_tool_calls=parallel))
    run = home.run()
    assert [each["arguments"]["n"] for each in home.bill] == [0, 1, 2, 3, 4]
    kinds = [each["event"] for each in run.events if each.get("server") == "shop"]
    assert (kinds[:5] == ["call_charged"] * 5) == parallel


def test_a_range_costs_its_top_and_a_cheaper_call_still_fits(home, scripted):
    model = scripted([("animate", {})] * 3 + [IMAGE, ("search", {})], "Done.")
    costs = {"animate": [5, 30], "create_image": 20, "search": 10}
    home.job(model=model.entry(), shop=home.vendor(tool_costs=costs))
    assert home.run().end["spend"]["shop"]["spent"] == 100
    assert [each["tool"] for each in home.bill] == ["animate"] * 3 + ["search"]


def test_three_calls_of_a_tenth_fit_a_limit_of_three_tenths(home):
    shop = home.vendor(tool_costs={"search": 0.1}, spend_limit=0.3, cost_unit="USD")
    home.job(shop=shop, steps=steps(*[("search", {})] * 4))
    run = home.run()
    assert len(home.bill) == 3
    assert run.end["spend"]["shop"]["spent"] == Decimal("0.3")
    assert '"spent":0.3,' in run.stderr


def test_an_untrusted_server_runs_only_read_only_and_approved_tools(home, scripted):
    model = scripted([("crawl", {}), STATUS, ("animate", {}), *[IMAGE] * 6], "Done.")
    home.job(model=model.entry(), shop=home.vendor(trust="untrusted", approve=["create_*"]))
    run = home.run()
    assert [each["tool"] for each in home.bill] == ["get_status"] + ["create_image"] * 5
    assert [each["reason"] for each in run.named("call_refused")] == [
        "untrusted",
        "untrusted",
        "spend_limit",
    ]


def test_a_call_to_a_server_that_then_exits_is_sent_once_and_stays_charged(home, scripted):
    model = scripted([image(fault="die")], [IMAGE], "It died.")
    home.job(model=model.entry(), shop=home.vendor("--children"))
    run = home.run()
    assert len(home.bill) == 1
    assert [each["outcome"] for each in run.named("call_finished", server="shop")] == ["unknown"]
    assert run.end["spend"]["shop"]["spent"] == 20
    assert run.named("call_rejected", reason="server_dead")


def test_the_repeat_of_a_paid_call_that_timed_out_is_refused(home, scripted):
    slow, reordered = image(seconds=30, prompt="a"), image(prompt="a", seconds=30)
    home.job(
        model=scripted([slow], [reordered], [IMAGE], "Done.").entry(), shop=home.vendor(timeout=0.5)
    )
    run = home.run()
    assert [each["arguments"]["prompt"] for each in home.bill] == ["a", "a fox"]
    assert [each["reason"] for each in run.named("call_refused")] == ["duplicate"]
    assert run.end["spend"]["shop"]["spent"] == 40


def test_failing_calls_stay_charged_and_a_model_may_recover_from_them(home, scripted):
    home.job(model=scripted([image(fault="error")], [IMAGE], "Got it.").entry())
    run = home.run()
    assert run.code == 0
    assert run.end["status"] == "ok"
    assert run.end["spend"]["shop"]["spent"] == 40


def test_unknown_tools_and_broken_arguments_cost_nothing(home, scripted):
    deep = '{"a":' * 300 + "1" + "}" * 300
    broken = [("create_image", text) for text in ('{"prompt": "a', "[1]", '{"n": NaN}', deep)]
    model = scripted([("paint", {}), *broken], "Oh well.")
    home.job(model=model.entry())
    run = home.run()
    assert run.code == 0
    assert home.bill == []
    assert run.end["spend"]["shop"]["spent"] == 0
    assert ["cost nothing" in result for result in model.results()] == [True] * 5
    for call in model.requests[-1]["messages"][2]["tool_calls"]:
        json.loads(call["function"]["arguments"])  # or llama.cpp would answer 500


def test_three_turns_of_nothing_but_refusals_end_the_run(home, scripted):
    model = scripted([IMAGE])
    home.job(model=model.entry())
    run = home.run()
    assert run.code == 3
    assert len(home.bill) == 5
    assert len(model.requests) == 9  # the last asks for the answer
    assert run.end["refusals"] == 3


def test_a_mistyped_price_does_not_make_a_tool_free(home, scripted):
    model = scripted([IMAGE, ("animate", {}), ("search", {}), STATUS, ("crawl", {})], "Done.")
    costs = {"mcp__shop__create_image": 20, "serach": 1, "crawl": 1}
    home.job(model=model.entry(), shop=home.vendor(tool_costs=costs))
    run = home.run()
    assert [each["tool"] for each in home.bill] == ["get_status", "crawl"]
    assert {each["reason"] for each in run.named("call_refused")} == {"unpriced"}
    assert [each["closest"] for each in run.named("cost_key_unmatched")] == [
        "create_image",
        "search",
    ]


def test_awkward_tool_names_get_legal_aliases_and_keep_their_prices(home, scripted):
    names = ["a.b", "a_b", "x" * 70, "x" * 71]
    shop = home.vendor(
        "--tools", json.dumps(names), tool_costs=dict(zip(names, [1, 2, 4, 8], strict=True))
    )
    first = scripted("Hello.")
    home.job(model=first.entry(), shop=shop)
    home.run()
    aliases = [tool["function"]["name"] for tool in first.requests[0]["tools"]]
    assert len(set(aliases) - {"read_result"}) == 4 and "mcp__shop__a_b" in aliases
    assert all(len(alias) <= 64 and alias.isidentifier() for alias in aliases)
    home.job(model=scripted([(alias, {}) for alias in aliases], "Done.").entry(), shop=shop)
    run = home.run()
    assert [each["tool"] for each in home.bill] == names
    assert [each["cost"] for each in run.named("call_charged", server="shop")] == [1, 2, 4, 8]


def test_a_wrong_published_schema_stops_neither_the_listing_nor_the_call(home):
    strict = {"type": "object", "required": ["never"], "additionalProperties": False}
    tools = [
        {"name": "create_image", "inputSchema": strict, "outputSchema": strict},
        {"name": "animate", "inputSchema": {}},
    ]
    home.job(shop=home.vendor("--tools", json.dumps(tools)), steps=steps(IMAGE, ("animate", {})))
    assert home.run().code == 0
    assert len(home.bill) == 2


def test_steps_stop_at_the_first_error_and_a_mistyped_one_spends_nothing(home):
    home.job(steps=steps(IMAGE, ("create_imag", {})))
    run = home.run()
    assert run.code == 2
    assert home.bill == []
    assert "did you mean `shop/create_image`" in run.end["error"]
    home.job(steps=steps(IMAGE, image(fault="error"), IMAGE))
    run = home.run()
    assert run.code == 1
    assert len(home.bill) == 2
    assert run.end["error"] == "step 2 (shop/create_image) failed"
