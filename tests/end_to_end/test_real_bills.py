"""Limits against a server that bills what it really did. The limit is 100 throughout."""

import json

import pytest

from tests.rig.home import IMAGE, free_port, image, is_listening, steps, wait_for


def per(argument, **keys):
    return {"credits": 1, "times": {"argument": argument, **keys}}


def verdicts(run):
    """Each tool call's charge, or the reason that it was refused."""
    calls = (each for each in run.events if each["event"] in ("call_charged", "call_refused"))
    return [each.get("reason", each["cost"]) for each in calls if each["server"] == "shop"]


def billed(home):
    return [line["credits"] for line in home.bill]


def reporting(credits, **arguments):
    return image(result={"content": [], "structuredContent": {"used": credits}}, **arguments)


@pytest.fixture
def hook(home, web):
    """A webhook that asks for no ending, so all that it gets was sent regardless."""
    hook = web()
    hook.keys = {"notify": {"urls": [f"json://{hook.address}"], "when": "skipped"}}
    return hook


def test_each_spelling_is_priced_as_the_server_will_run_it(home, scripted):
    costs = {
        "render": per("options.count", default=1),
        "speak": per("text"),
        "extract": per("urls"),
        "film": {"by": {"argument": "quality", "values": {"none": 5, "hd": 90}}},
    }
    cases = [
        (("render", {"options": json.dumps({"count": 250})}), "spend_limit"),
        (("render", {"options.count": 1, "options": {"count": 5000}}), "spend_limit"),
        (("render", {"options": "count=500"}), "unpriced"),
        (("speak", {"text": "3." + "14159" * 200}), "spend_limit"),
        (("speak", {"text": "0"}), 1),
        (("extract", {"urls": json.dumps(["https://example.com/a", "https://example.com/b"])}), 2),
        (("film", {}), 90),
    ]
    model = scripted([call for call, _ in cases], "Done.")
    home.job(model=model.entry(), shop=home.sdk_vendor(tool_costs=costs))
    assert verdicts(home.run()) == [verdict for _, verdict in cases]
    assert billed(home) == [1, 2, 27]


def test_text_for_a_list_is_sent_as_a_list_and_other_text_as_it_is(home):
    schema = {"properties": {"urls": {"type": "array"}, "note": {"type": "string"}}}
    tools = json.dumps([{"name": "extract", "inputSchema": schema}])
    shop = home.vendor("--tools", tools, tool_costs={"extract": per("urls")})
    home.job(shop=shop, steps=steps(("extract", {"urls": '["a", "b"]', "note": "[1]"})))
    assert verdicts(home.run()) == [2]
    assert home.bill[0]["arguments"] == {"urls": ["a", "b"], "note": "[1]"}


def test_a_misspelt_argument_refuses_its_tool_and_names_the_nearest(home, scripted):
    costs = {"images": per("num_image", default=1), "render": per("options.count", default=1)}
    shop = home.sdk_vendor(tool_costs=costs, arguments={"render": {"options": {"cont": 2}}})
    model = scripted([("images", {"num_images": 500}), ("render", {})], "Done.")
    home.job(model=model.entry(), shop=shop)
    run, dry_run = home.run(), home.run("job", "--dry-run")
    assert verdicts(run) == ["unpriced"] * 2
    assert home.bill == []
    for text in run.stderr, dry_run.stderr:
        assert "'num_images'" in text and "'options.count'" in text


def test_forced_arguments_follow_dotted_paths_and_merge_across_layers(home):
    costs = {
        "render": per("options.count"),
        "extract": per("urls"),
        "crawl": per("limit"),
    }
    forced = {"render": {"options.count": 2}, "extract": {"depth": "basic"}}
    home.config(
        mcp_servers={"shop": home.sdk_vendor(tool_costs=costs, arguments=forced)},
        budgets=[{"server": "shop", "limit": 100, "per": "month"}],
    )
    calls = [
        ("render", {"options": '{"count": 500}'}),
        ("extract", {"urls": ["u"] * 90, "depth": "advanced"}),
        ("crawl", {"limit": 900}),
    ]
    home.job(shop={"arguments": {"crawl": {"limit": 8}}}, steps=steps(*calls))
    assert verdicts(home.run()) == [2, 90, 8]
    assert billed(home) == [2, 90, 8]
    for change in {"render": {"options": {"count": 3}}}, {"render": {"options": "{}"}}:
        home.job(shop={"arguments": change}, steps=steps(*calls))
        assert "no job may change 'options.count'" in home.cli("check").stderr


@pytest.mark.parametrize("credits", [0, 1])
def test_a_report_above_its_quote_raises_later_quotes(home, scripted, credits):
    costs = {"crawl": {"credits": credits, "reported": "creditsUsed"}}
    model = scripted([("crawl", {"url": str(n), "limit": 60}) for n in range(40)], "Done.")
    shop = home.sdk_vendor(tool_costs=costs, supports_parallel_tool_calls=True)
    home.job(model=model.entry(), shop=shop)
    assert home.run().end["status"] == "refused"
    assert billed(home) == [60]


@pytest.mark.parametrize("bound", ["spend_limit", "budget"])
def test_parallel_calls_pass_a_limit_by_one_surprise_and_the_run_fails_aloud(
    home, scripted, hook, bound
):
    calls = [reporting(1), *(reporting(150, n=n, seconds=0.05) for n in range(39))]
    costs = {"create_image": {"credits": 1, "reported": "used"}}
    shop = home.vendor(tool_costs=costs, supports_parallel_tool_calls=True)
    budgets = [{"server": "shop", "limit": 100, "per": "day"}] if bound == "budget" else []
    shop["spend_limit"] = 0 if budgets else 100
    home.job(model=scripted(calls, "My answer.").entry(), shop=shop, budgets=budgets, **hook.keys)
    run = home.run()
    assert len(home.bill) == 2
    assert run.end["status"] == "failed"
    assert run.stdout == "My answer.\n"
    [passed] = run.named("limit_passed")
    assert passed["spent"] == 151
    assert passed["spend_limit"] == 100
    assert any("limit passed" in each.json["title"] for each in hook.received)


def test_a_reported_path_that_results_lack_is_logged_once(home):
    shop = home.vendor(tool_costs={"create_image": {"credits": 20, "reported": "used"}})
    home.job(shop=shop, steps=steps(IMAGE, IMAGE))
    run = home.run()
    assert run.code == 0
    assert [each["path"] for each in run.named("reported_missing")] == ["used"]


@pytest.mark.parametrize("parallel", [False, True])
def test_the_balance_stops_an_unlisted_tool_that_costs_something(home, scripted, hook, parallel):
    calls = [("images", {"prompt": str(n), "num_images": 3}) for n in range(100)]
    shop = home.sdk_vendor(
        balance={"tool": "check_balance", "field": "balance"}, supports_parallel_tool_calls=parallel
    )
    model = scripted(calls, [IMAGE, ("check_balance", {})], "Done.")
    home.job(model=model.entry(), shop=shop, **hook.keys)
    run = home.run()
    assert sum(billed(home)) == 102
    assert run.end["status"] == "failed"
    assert {each["reason"] for each in run.named("call_refused")} == {"balance"}
    assert "999898" in model.results()[-1]  # a free read-only tool still runs
    assert any("fell by 102 credits" in each.json["message"] for each in hook.received)
    receipt = home.cli("show", run.end["run_id"]).stdout
    assert "balance_mismatch" in receipt and "shop/images" in receipt.partition("Spend")[2]


def test_an_unlisted_tool_does_not_run_behind_a_balance_that_cannot_be_read(home):
    shop = home.vendor(balance={"tool": "check_balance", "field": "ballance"})
    home.job(shop=shop, steps=steps(IMAGE, ("crawl", {})))
    assert [each["reason"] for each in home.run().named("call_refused")] == ["balance"]
    assert {each["tool"] for each in home.bill} == {"check_balance", "create_image"}


def test_a_notice_counts_the_calls_to_unlisted_tools(home, web):
    hook = web()
    calls = steps(("crawl", {}), ("crawl", {}), ("get_status", {}))
    home.job(steps=calls, notify={"urls": [f"json://{hook.address}"]})
    home.run()
    message = hook.received[0].json["message"]
    assert "shop/crawl, which has no price: 2" in message and "get_status, which" not in message


def test_a_call_that_the_server_turns_away_costs_nothing_and_may_be_repeated(home, scripted):
    calls = [image(status=status) for status in (401, 402, 403, *[429] * 6)]
    model = scripted(calls, [image(n=n) for n in range(5)], "Done.")
    home.job(model=model.entry(), shop=home.http_vendor())
    run = home.run()
    assert run.code == 0
    assert len(home.bill) == 14
    assert run.end["spend"]["shop"]["spent"] == 100
    assert all(words in model.results()[3] for words in ("cost nothing", "in 7 s", "slow down"))


def test_a_call_in_doubt_stays_charged_and_is_not_repeated(home, scripted):
    calls = [image(status=status) for status in (408, 499, 202, 503)]
    calls += [image(error_code=code) for code in (-32001, 408)]
    home.job(model=scripted(calls, calls, "Done.").entry(), shop=home.http_vendor(spend_limit=999))
    run = home.run()
    assert verdicts(run) == [20] * 6 + ["duplicate"] * 6
    assert len(home.bill) == 6
    assert run.end["spend"]["shop"]["spent"] == 120


def test_a_step_that_found_no_connection_is_free_and_is_sent_by_continue(home):
    port = free_port()
    shop = home.http_vendor(f"--port={port}")
    home.job(shop=shop, steps=steps(image(n=1, then="stop_listening"), image(n=2)))
    first = home.run()
    assert first.code == 1
    assert first.end["spend"]["shop"]["spent"] == 20
    wait_for(lambda: not is_listening(port))
    home.http_vendor(f"--port={port}")
    assert home.run("--continue", first.end["run_id"]).end["spend"]["shop"]["spent"] == 40
    assert [each["arguments"]["n"] for each in home.bill] == [1, 2]


def test_a_call_on_an_expired_session_costs_nothing(home):
    home.job(shop=home.http_vendor("--sessions"), steps=steps(image(status=404)))
    assert home.run().end["spend"]["shop"]["spent"] == 0
    assert len(home.bill) == 2  # turned away on the first session, and on one more


@pytest.mark.parametrize(
    ("keys", "bought"), [({}, 5), ({"max_repeats": 7}, 7), ({"max_repeats": 0}, 12)]
)
def test_one_call_with_one_result_is_bought_five_times(home, scripted, keys, bought):
    model = scripted([IMAGE, ("get_status", {})])
    home.job(model=model.entry(), shop=home.vendor(spend_limit=900, **keys), max_turns=13)
    run = home.run()
    assert sum(each["tool"] == "create_image" for each in home.bill) == bought
    assert len(run.named("call_refused", reason="duplicate")) == 12 - bought


def test_polling_whose_result_changes_is_no_repeat(home, scripted):
    model = scripted([("check_balance", {"true_cost": 1})])
    home.job(model=model.entry(), shop=home.vendor(tool_costs={"check_balance": 1}), max_turns=9)
    assert home.run().end["refusals"] == 0
    assert len(home.bill) == 8


def test_two_vendors_credits_stay_apart_under_one_usd_total(home, scripted):
    servers = {
        "a": home.vendor(usd_per_unit=0.01),
        "b": home.vendor(usd_per_unit=0.5),
        "c": home.vendor(),
    }
    model = scripted([(f"{name}__create_image", {}) for name in servers], "Done.")
    home.job(model=model.entry(), mcp_servers=servers)
    run = home.run()
    usd = model.billed + (20 + 1000) / type(model.billed)(100)
    assert run.end["usd"] == usd
    assert run.end["unconverted"] == ["c"]
    rows = home.cli("audit", "--by=job", "--json").json
    assert [row["spent"] for row in rows if row["unit"] == "credits"] == [20, 20, 20]
    assert sum(row["usd"] or 0 for row in rows) == usd
    assert "plus 20 credits on c" in home.cli("audit").stdout
