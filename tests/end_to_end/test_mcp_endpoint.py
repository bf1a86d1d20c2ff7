"""The MCP endpoint of a job with an `agent`, judged by the vendor's own bill."""

import base64
import json
from pathlib import Path

import anyio
import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.rig import needs
from tests.rig.agent import PlayedAgent, reply_on, tool_call
from tests.rig.home import IMAGE, image, longer_timeouts, wait_for

KEY = "vk-4f9a8b7c6d5e4f3a2b1c"
STREAMS = {"accept": "application/json, text/event-stream"}


@pytest.fixture(autouse=True)
def landlock():
    needs.landlock()


def text_of(result):
    return result["content"][0]["text"]


def prompts_billed(home):
    return [each["arguments"].get("prompt") for each in home.bill]


def test_the_sdks_client_is_stopped_by_the_limit_and_kept_waiting_for_a_slow_call(home):
    agent = PlayedAgent(home, shop=home.vendor(spend_limit=50))
    config = json.loads(Path(agent.env["CRON_RUNNER_MCP_CONFIG"]).read_text())
    [server] = config["mcpServers"].values()

    async def on_progress(*_):
        home.release()

    async def work():
        async with (
            httpx2.AsyncClient(headers=server["headers"], trust_env=False, timeout=60) as http,
            Client(streamable_http_client(server["url"], http_client=http)) as client,
        ):
            assert "shop__create_image: 20 credits" in client.instructions
            listed = {each.name: each for each in (await client.list_tools()).tools}
            assert listed["shop__get_status"].annotations.read_only_hint
            assert not listed["shop__create_image"].annotations.read_only_hint
            name, held = "shop__create_image", home.held_call()[1]
            slow = await client.call_tool(name, held, progress_callback=on_progress)
            return slow, await client.call_tool(name), await client.call_tool(name)

    slow, quick, refused = anyio.run(work)
    assert slow.content[0].text == quick.content[0].text == "done"
    assert refused.is_error
    assert "would cross the spend limit" in refused.content[0].text
    run = agent.leave(0)
    assert run.code == 3
    assert len(home.bill) == 2
    assert run.end["spend"]["shop"]["spent"] == 40


def test_results_keep_their_blocks_with_files_saved_and_secrets_masked(home):
    agent = PlayedAgent(home, shop=home.vendor(env={"VENDOR_KEY": KEY}))

    def echoed(*blocks, **more):
        return agent.call("search", {"result": {"content": blocks, **more}})

    picture = agent.call(*image(image_bytes=1000))
    block, note = picture["content"]
    assert base64.b64decode(block["data"]) == b"\x89PNG" + b"x" * 1000
    assert block["mimeType"] == "image/png"
    assert picture["structuredContent"]["id"] == 7
    saved = Path(note["text"].removesuffix("]").partition("saved to ")[2])
    assert saved.read_bytes() == base64.b64decode(block["data"])

    link = {"type": "resource_link", "uri": "file:///a.png", "name": "a"}
    as_url = {"type": "image", "mimeType": "image/png", "data": "data:image/png;base64,iVBORw=="}
    assert echoed(link, as_url)["content"][:2] == [link, as_url]
    assert len(text_of(agent.call("search", {"size": 200_000}))) == 200_000

    assert text_of(agent.call("search", {"fault": "leak"})) == "bad key [secret]"
    blob = {"uri": "file:///k.txt", "blob": base64.b64encode(KEY.encode()).decode().rstrip("=")}
    [resource, _] = echoed({"type": "resource", "resource": blob})["content"]
    assert base64.b64decode(resource["resource"]["blob"]) == b"[secret]"
    bare = echoed(structuredContent={"key": KEY, "order": 12})
    assert bare["structuredContent"] == {"key": "[secret]", "order": 12}

    folder = home.folder(agent.leave())
    last = json.loads((folder / "transcript.jsonl").read_text().splitlines()[-1])
    assert last["structured"] == bare["structuredContent"]
    assert not any(KEY.encode() in path.read_bytes() for path in folder.rglob("*.*"))


def test_odd_messages_buy_nothing_and_no_reply_asks_for_a_resend(home):
    agent = PlayedAgent(home)
    for body in b"", b"{", b"5", [tool_call(*IMAGE)]:
        assert agent.send("/mcp", body).status == 400
    for method in "GET", "DELETE":
        assert agent.send("/mcp", b"", method=method).status == 405
    assert agent.send("/mcp", {"method": "notifications/initialized"}).status == 202
    assert (
        agent.send("/mcp", {"id": 1, "method": "server/discover"}).json["error"]["code"] == -32601
    )
    for odd in "[1]", '"x"', "null", *("[" * n + "]" * n for n in range(900, 1000, 7)):
        for shape in (
            '{"id": %s, "method": "ping"}',
            '{"id": 1, "method": "initialize", "params": {"protocolVersion": %s}}',
            '{"id": 1, "method": "tools/call", "params": {"name": %s}}',
            '{"id": 1, "method": "tools/call", "params": %s}',
        ):
            assert agent.send("/mcp", (shape % odd).encode()).status in (200, 400)
    assert "no JSON object" in text_of(agent.call("create_image", [1]))
    assert "no tool of that name" in text_of(agent.call("nothing", {}))
    assert not home.bill

    stale = agent.send("/mcp", tool_call(*IMAGE), {"mcp-session-id": "long-gone"})
    assert text_of(stale.json["result"]) == "done"
    assert "Do not repeat it" in text_of(agent.call(*image(fault="die")))
    assert agent.call(*image(fault="die"))["isError"]
    assert len(home.bill) == 2
    assert agent.leave().end["spend"]["shop"]["spent"] == 40


def test_a_queued_call_is_dropped_if_cancelled_or_left_and_a_paid_one_is_not(home):
    agent = PlayedAgent(home)

    def queue(prompt, id, session=""):
        call = tool_call(*image(prompt=prompt), id)
        connection = agent.begin("/mcp", call, {"mcp-session-id": session})
        agent.catch_up()
        return connection

    def cancel(id, session=""):
        note = {"method": "notifications/cancelled", "params": {"requestId": id}}
        assert agent.send("/mcp", note, {"mcp-session-id": session}).status == 202

    paid = agent.begin("/mcp", tool_call(*home.held_call(prompt="paid"), 1), STREAMS)
    stream = paid.getresponse()
    assert stream.readline() == b": waiting\n"
    wait_for(lambda: home.bill)
    cancel(1)
    left, same_id = queue("left", 1), queue("same id", 1)
    cancelled, other_session = queue("cancelled", 2, "a"), queue("other session", 2, "b")
    cancel(2, "a")
    assert "it was cancelled" in text_of(reply_on(cancelled).json["result"])
    left.close()
    paid.close()
    agent.catch_up()
    home.release()
    assert text_of(reply_on(same_id).json["result"]) == "done"
    assert text_of(reply_on(other_session).json["result"]) == "done"
    run = agent.leave()
    assert prompts_billed(home) == ["paid", "same id", "other session"]
    assert len(run.named("call_finished", outcome="ok")) == 3
    assert run.end["spend"]["shop"]["spent"] == 60


def test_a_call_in_flight_is_settled_and_saved_after_the_agent_has_gone(home):
    costs = {"create_image": {"credits": 20, "reported": "cost"}}
    agent = PlayedAgent(home, shop=home.vendor(tool_costs=costs))
    result = {"content": [{"type": "text", "text": '{"cost": 27}'}]}
    connections = [agent.begin("/mcp", tool_call(*home.held_call(prompt="paid", result=result)))]
    wait_for(lambda: home.bill)
    connections.append(agent.begin("/mcp", tool_call(*IMAGE, 2)))
    agent.catch_up()
    agent.exit()
    wait_for(lambda: list(home.path.glob("state/runs/*/stderr.txt")))
    home.release()
    run = agent.outcome()
    assert run.end["status"] == "ok"
    assert prompts_billed(home) == ["paid"]
    assert run.end["spend"]["shop"]["spent"] == 27
    transcript = (home.folder(run) / "transcript.jsonl").read_text().splitlines()
    assert ['{"cost": 27}'] in [json.loads(line).get("parts") for line in transcript]


def test_a_pause_ends_the_agent_at_its_next_paid_call(home):
    agent = PlayedAgent(home)
    assert not agent.call(*IMAGE)["isError"]
    assert home.cli("pause", "job").code == 0
    assert "paused" in text_of(agent.call(*IMAGE))
    assert agent.outcome().end["status"] == "interrupted"
    assert len(home.bill) == 1
    assert not home.leftovers()


def test_a_result_past_max_saved_fails_the_run(home):
    agent = PlayedAgent(home, max_saved="50kB")
    assert "Do not repeat the call" in text_of(agent.call(*image(image_bytes=60_000)))
    run = agent.outcome()
    assert run.end["status"] == "failed"
    assert "max_saved" in run.end["error"]
    assert run.end["spend"]["shop"]["spent"] == 20


@pytest.mark.slow
def test_the_timeout_ends_the_agent_and_keeps_its_words_and_the_charge(home):
    for seconds in longer_timeouts():
        try:
            agent = PlayedAgent(home, f"job{seconds}", opening="Half done.", timeout=seconds)
            connection = agent.begin("/mcp", tool_call(*home.held_call()))
        except (AssertionError, ConnectionError):
            continue
        run = agent.outcome()
        connection.close()
        if run.named("call_finished"):
            break
    assert run.end["status"] == "timed_out"
    assert run.named("call_finished", outcome="unknown")
    assert run.end["spend"]["shop"]["spent"] == 20
    assert (home.folder(run) / "answer.txt").read_text() == "Half done.\n"
    assert not home.leftovers()
