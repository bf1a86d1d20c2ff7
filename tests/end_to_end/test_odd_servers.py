"""Servers that are slow, forgetful, changeable or a little wrong, judged by their bills."""

import json
import subprocess
import sys

import pytest
from jsonschema import Draft202012Validator

from tests.rig.agent import PlayedAgent, tool_call
from tests.rig.home import (
    IMAGE,
    SDK_VENDOR,
    free_port,
    image,
    is_listening,
    steps,
    wait_for,
)

KINDS = ["vendor", "http_vendor"]


class Gate:
    """A client of `cron-runner gate`."""

    def __init__(self, home, shop):
        home.job(shop=shop)
        self.home, self.notifications = home, []
        self.process = home.start("gate", "job", program="cron-runner", stdin=subprocess.PIPE)
        self.hello = self.ask({"jsonrpc": "2.0", "id": 0, "method": "initialize"})

    def ask(self, request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        while "id" not in (message := json.loads(self.process.stdout.readline())):
            self.notifications.append(message["method"])
        return message["result"]

    def tools(self):
        listed = self.ask({"jsonrpc": "2.0", "id": 0, "method": "tools/list"})["tools"]
        return {each["name"].removeprefix("shop__"): each for each in listed}

    def call(self, tool, **arguments):
        return self.ask(tool_call(tool, arguments))["content"][0]["text"]

    def close(self):
        return self.home.finish(self.process)


def spent(run):
    return run.end["spend"]["shop"]["spent"]


def listed(name, **properties):
    return {"name": name, "inputSchema": {"type": "object", "properties": properties}}


def sdk_server(home, transport, port):
    process = home.spawn(sys.executable, SDK_VENDOR, home.bill_path, transport, port, "--lively")
    wait_for(lambda: is_listening(port))
    url = f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"
    return process, {"url": url, "type": transport, "tool_costs": {"*": 7}, "spend_limit": 100}


@pytest.mark.parametrize("status", [404, 400])
def test_a_call_that_meets_an_expired_session_is_bought_and_charged_once(home, status):
    calls = [image(n=n, forget=status) for n in range(3)]
    home.job(shop=home.http_vendor("--sessions"), steps=steps(*calls))
    run = home.run()
    assert [each["arguments"]["n"] for each in home.bill] == [0, 1, 2]
    assert (run.code, spent(run)) == (0, 60)


def test_a_new_session_spares_calls_under_way_and_sends_none_to_a_withdrawn_tool(home):
    shop = home.http_vendor("--sessions", supports_parallel_tool_calls=True)
    agent = PlayedAgent(home, shop=shop)
    held = agent.begin("/mcp", tool_call(*home.held_call()))
    wait_for(lambda: home.bill)
    agent.call("search", {"forget": 404, "new_tools": ["create_image", "search"]})
    assert "cost nothing" in agent.call("animate", {})["content"][0]["text"]
    home.release()
    assert json.load(held.getresponse())["result"]["content"][0]["text"] == "done"
    held.close()
    assert spent(agent.leave()) == 20
    assert [each["tool"] for each in home.bill] == ["create_image", "search"]


def test_a_server_that_was_away_for_one_call_takes_the_next(home):
    port = free_port()
    gate = Gate(home, home.http_vendor(f"--port={port}"))
    gate.call("create_image", n=1, then="stop_listening")
    assert "cost nothing" in gate.call("create_image", n=2)
    home.http_vendor(f"--port={port}")
    assert gate.call("create_image", n=3) == "done"
    assert spent(gate.close()) == 40
    assert [each["arguments"]["n"] for each in home.bill] == [1, 3]


@pytest.mark.parametrize("kind", KINDS)
def test_progress_keeps_a_call_alive_and_silence_ends_it(home, kind):
    calls = image(ticks=12), image(ticks=1, seconds=30)
    home.job(shop=getattr(home, kind)(timeout=0.8), steps=steps(*calls))
    run = home.run()
    assert [each["outcome"] for each in run.named("call_finished")] == ["ok", "unknown"]
    assert (len(home.bill), spent(run)) == (2, 40)


@pytest.mark.slow
def test_progress_does_not_outlast_the_job(home):
    home.job(steps=steps(image(ticks=9000)), timeout=3)
    assert home.run().end["status"] == "timed_out"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("transport", "protocol"), [("sse", "legacy"), ("http", "legacy"), ("http", "stateless")]
)
def test_an_sdk_server_may_be_slow_add_a_tool_and_restart(home, transport, protocol):
    port = free_port()
    process, shop = sdk_server(home, transport, port)
    gate = Gate(home, shop | {"protocol": protocol, "timeout": 1})
    assert "creditsUsed" in gate.call("unlock")
    assert "creditsUsed" in gate.call("bonus")
    process.kill()
    process.wait()
    sdk_server(home, transport, port)
    assert "creditsUsed" in gate.call("create_image")
    assert spent(gate.close()) == 21
    assert [each["tool"] for each in home.bill] == ["unlock", "bonus", "create_image"]


def test_a_start_up_is_tried_again_only_if_its_failure_may_pass(home):
    home.job(shop=home.http_vendor("--refuse=[503, 429]"), steps=steps(IMAGE))
    assert home.run().code == 0
    for statuses in [401], [404, 404]:  # a second try would have got through
        home.job(shop=home.http_vendor(f"--refuse={statuses}"), steps=steps(IMAGE))
        assert home.run().code == 1
    busy = home.http_vendor(f"--refuse={[503] * 99}", connect_timeout=0.6)
    home.job(shop=busy, steps=steps(IMAGE))
    assert "HTTP 503" in home.run().end["error"]
    assert len(home.bill) == 1


@pytest.mark.slow
def test_a_server_that_is_not_listening_yet_is_waited_for(home):
    port = free_port()
    home.job(shop={"url": f"http://127.0.0.1:{port}/mcp"}, steps=steps(IMAGE))
    process = home.start("job")
    wait_for(lambda: home.logged("run_started"))
    home.http_vendor(f"--port={port}", "--start-delay=1")
    assert home.finish(process).code == 0
    assert len(home.bill) == 1


def test_instructions_are_passed_on_masked_and_cut(home):
    key = "sk-vendor-0123456789abcdef"
    shop = home.vendor(
        f"--instructions=Poll with {key}. {'Be nice. ' * 2000}", env={"VENDOR_KEY": key}
    )
    gate = Gate(home, shop)
    assert "Poll with [secret]. Be nice." in gate.hello["instructions"]
    assert len(gate.hello["instructions"]) < 10_000
    gate.close()


@pytest.mark.parametrize("kind", KINDS)
def test_changed_tools_come_under_the_same_prices_filters_and_trust(home, kind):
    keys = {"tool_costs": {"*": 60, "unlock": 0}, "tools": {"exclude": ["hidden"]}}
    keys |= {"trust": "untrusted", "approve": ["film", "unlock"]}
    gate = Gate(home, getattr(home, kind)('--tools=["unlock", "old"]', **keys))
    assert gate.hello["capabilities"]["tools"] == {"listChanged": True}
    assert list(gate.tools()) == ["unlock", "old"]
    gate.call("unlock", new_tools=["old", "unlock", "hidden"])
    assert gate.notifications == []
    gate.call("unlock", new_tools=["unlock", "film", "wipe", "hidden"])
    assert gate.notifications == ["notifications/tools/list_changed"]
    assert list(gate.tools()) == ["unlock", "film", "wipe"]
    for tool in "wipe", "film", "film", "old", "hidden":
        gate.call(tool)
    run = gate.close()
    assert [each["tool"] for each in home.bill] == ["unlock", "unlock", "film"]
    assert [each["reason"] for each in run.named("call_refused")] == ["untrusted", "spend_limit"]
    [change] = run.named("tools_changed")
    assert (change["added"], change["removed"]) == (["film", "wipe"], ["old"])


def test_a_tool_from_the_old_list_has_its_current_rule_or_is_rejected(home):
    def crawl(kind):
        return listed("crawl", limit={"type": kind})

    tools = json.dumps(["search", "animate", crawl("string")])
    shop = home.vendor(
        f"--tools={tools}",
        tool_costs={"*": 0, "crawl": {"credits": 1, "times": {"argument": "limit"}}},
    )
    change = "search", {"new_tools": ["search", crawl("integer")]}
    home.job(shop=shop, steps=steps(change, ("crawl", {"limit": "9"}), ("animate", {})))
    run = home.run()
    assert [each["tool"] for each in home.bill] == ["search", "crawl"]
    assert (home.bill[1]["arguments"], spent(run)) == ({"limit": 9}, 9)
    assert run.named("call_rejected", tool="animate", reason="tool_gone")


def test_an_agent_on_http_hears_of_new_tools_ahead_of_the_result(home):
    agent = PlayedAgent(home)
    agent.send("/mcp", {"id": 0, "method": "tools/list"})
    change = tool_call("create_image", {"new_tools": ["create_image", "animate", "film"]})
    news, reply = agent.send("/mcp", change, {"accept": "text/event-stream"}).events
    assert (news["method"], reply["id"]) == ("notifications/tools/list_changed", 1)
    assert not agent.call("film", {})["isError"]
    agent.leave()


@pytest.mark.parametrize("kind", KINDS)
def test_links_are_read_from_the_server_and_one_that_fails_loses_nothing(home, web, kind):
    def links(*uris, **keys):
        blocks = [{"type": "resource_link", "uri": uri, "name": "a", **keys} for uri in uris]
        return image(result={"content": [{"type": "text", "text": "paid"}, *blocks]})

    elsewhere = web()
    calls = [
        links(f"shop://text/{33 * 2**20}", elsewhere.url, "shop://text/7"),
        links("shop://image/500", mimeType="image/png"),
        links(*(f"shop://text/{size}" for size in range(101, 113))),
    ]
    home.job(shop=getattr(home, kind)(), steps=steps(*calls))
    run = home.run()
    assert (run.code, len(home.bill), run.stdout.count("paid")) == (0, 3, 3)
    sizes = [len(line) for line in run.stdout.splitlines() if set(line) == {"r"}]
    assert sizes == [7, *range(101, 111)]
    assert elsewhere.url in run.stdout and not elsewhere.received
    [picture] = (home.folder(run) / "files").iterdir()
    assert (picture.suffix, picture.read_bytes()) == (".png", b"p" * 500)


@pytest.mark.parametrize("slow", ["link", "balance"])
def test_a_result_is_kept_if_the_run_is_stopped_in_what_follows_the_call(home, slow):
    link = {"type": "resource_link", "uri": "shop://never", "name": "a"}
    content = [{"type": "text", "text": "the paid text"}, *([link] if slow == "link" else [])]
    call = image(result={"content": content}, balance_delay=600 if slow == "balance" else 0)
    balance = {"tool": "check_balance", "field": "balance"}
    shop = home.vendor(tool_costs={"get_status": 0}, balance=balance)
    home.job(shop=shop, steps=steps(call, IMAGE))
    process = home.start("job")
    wait_for(lambda: "create_image" in [each["tool"] for each in home.logged("call_finished")])
    process.terminate()
    run = home.finish(process)
    assert run.named("run_finished")[0]["status"] == "interrupted"
    notes = map(json.loads, (home.folder(run) / "transcript.jsonl").read_text().splitlines())
    assert any("the paid text" in each["text"] for each in notes if each["kind"] == "result")
    assert [each["tool"] for each in home.bill].count("create_image") == 1


@pytest.mark.parametrize("flags", [["goes-on", "--page-size=2"], ["ends"]])
def test_an_empty_cursor_is_followed(home, flags):
    gate = Gate(home, home.vendor("--empty-cursor", *flags))
    assert len(gate.tools()) == 6
    assert not gate.close().named("tool_repaired")


def test_a_call_that_returns_only_state_goes_on_under_one_charge(home):
    calls = image(rounds=2), image(rounds=1, status=402)
    home.job(shop=home.http_vendor("--stateless"), steps=steps(*calls))
    run = home.run()
    assert [each["outcome"] for each in run.named("call_finished")] == ["ok", "unknown"]
    assert (len(home.bill), spent(run)) == (2, 40)


@pytest.mark.parametrize("kind", KINDS)
def test_a_servers_own_error_code_is_a_failure_and_no_lost_connection(home, kind):
    home.job(shop=getattr(home, kind)(), steps=steps(image(error_code=-32000)))
    assert home.run().named("call_finished", outcome="error")


def test_odd_tools_are_mended_or_left_out_by_name(home):
    repaired = [
        {"name": "php", "inputSchema": {"type": "object", "properties": []}},
        listed("tuple", at={"type": "array", "items": [{"type": "number"}] * 2}),
        listed("hint") | {"annotations": {"readOnlyHint": "yes"}, "description": 5, "icons": 1},
        {"name": "bare"},
        *[listed("twice")] * 2,
    ]
    hopeless = [{}, 7, {"name": "list", "inputSchema": [1]}, listed("two"), listed("two", a={})]
    tools = json.dumps([*hopeless, "create_image", *repaired])
    gate = Gate(home, home.vendor(f"--tools={tools}", tool_costs={"create_image": 20, "two": 5}))
    offered = gate.tools()
    assert list(offered) == ["create_image", "php", "tuple", "hint", "bare", "twice"]
    for name, tool in offered.items():
        Draft202012Validator.check_schema(tool["inputSchema"])
        assert not tool["annotations"]["readOnlyHint"]
        gate.call(name)
    run = gate.close()
    assert [each["tool"] for each in home.bill] == list(offered)
    assert {each["tool"] for each in run.named("tool_repaired")} == offered.keys() - {
        "create_image"
    }
    assert {each["tool"] for each in run.named("tool_left_out")} == {"#1", "#2", "list", "two"}


def test_an_odd_property_name_is_priced_and_sent_as_the_server_wrote_it(home):
    inner = {"type": "object", "properties": {"a b": {"type": "string"}}}
    tools = [listed("crawl", **{"$top": {"type": "integer"}, "page[x]": inner, "free": {}})]
    costs = {"crawl": {"credits": 1, "times": {"argument": "$top"}}}
    gate = Gate(home, home.vendor(f"--tools={json.dumps(tools)}", tool_costs=costs))
    assert list(gate.tools()["crawl"]["inputSchema"]["properties"]) == ["_top", "page_x_", "free"]
    gate.call("crawl", _top="30", page_x_='{"a_b": "c"}', free={"_top": 1})
    gate.call("crawl", **{"$top": 1, "_top": 500})
    assert spent(gate.close()) == 30
    [sent] = home.bill
    assert sent["arguments"] == {"$top": 30, "page[x]": {"a b": "c"}, "free": {"_top": 1}}
