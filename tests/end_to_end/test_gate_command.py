"""`cron-runner gate`, with the SDK's stdio client and with bare pipes."""

import json
import signal
import subprocess
from contextlib import asynccontextmanager

import anyio
import pytest
from mcp import Client, StdioServerParameters, types
from mcp.client.stdio import stdio_client

from tests.rig.agent import in_background, tool_call
from tests.rig.home import IMAGE, SCRIPTS, image, steps, wait_for


def gate_job(home, shop=None, **keys):
    home.write("jobs/desk.yaml", {"mcp_servers": {"shop": shop or home.vendor()}, **keys})


@asynccontextmanager
async def connected(home, *flags, **options):
    command = StdioServerParameters(
        command=str(SCRIPTS / "cron-runner"), args=["gate", "desk", *flags], env=home.env
    )
    with (home.path / "gate.log").open("a") as log:
        async with Client(stdio_client(command, errlog=log), **options) as client:
            yield client


async def buy(client, count):
    """Return whether each of these calls ran."""
    calls = ({"prompt": f"fox {number}"} for number in range(count))
    return [not (await client.call_tool("shop__create_image", each)).is_error for each in calls]


class Pipes:
    def __init__(self, home, *flags, capabilities=None):
        self.process = home.start(
            "gate", "desk", *flags, program="cron-runner", stdin=subprocess.PIPE
        )
        self.send({"id": 0, "method": "initialize", "params": {"capabilities": capabilities}})
        assert self.read()["result"]["serverInfo"]["name"] == "cron-runner"

    def send(self, *messages):
        for message in messages:
            line = message if isinstance(message, str) else json.dumps(message)
            print(line, file=self.process.stdin, flush=True)

    def read(self):
        message = json.loads(in_background(self.process.stdout.readline).result(60))
        assert message["jsonrpc"] == "2.0"
        return message

    def catch_up(self):
        self.send({"id": "ping", "method": "ping"})
        while self.read().get("id") != "ping":
            pass


def test_each_connection_has_a_fresh_ledger_and_all_share_the_budgets(home):
    budgets = [{"server": "shop", "limit": 60, "per": "month"}]
    gate_job(home, home.vendor(spend_limit=40), budgets=budgets)

    async def work():
        async with connected(home) as first, connected(home) as second:
            assert "a budget of 60 credits" in first.instructions
            assert "shop__crawl" in [each.name for each in (await first.list_tools()).tools]
            assert await buy(first, 3) == [True, True, False]
            assert await buy(second, 2) == [True, False]

    anyio.run(work)
    assert len(home.bill) == 3
    assert [each["reason"] for each in home.logged("call_refused")] == ["spend_limit", "budget"]
    assert len(home.logged("run_started", trigger="gate")) == 2
    ends = home.logged("run_finished", status="refused")
    assert sorted(each["spend"]["shop"]["spent"] for each in ends) == [20, 40]
    assert not home.leftovers()


def test_ask_goes_to_the_clients_user_by_elicitation(home):
    gate_job(home, home.vendor(spend_limit=60, trust="untrusted"))
    answers = [("decline", None), ("accept", {}), ("accept", {"for_this_run": True})]
    answers += [("cancel", None), ("accept", {})]
    questions = []

    async def answer(_, params):
        questions.append(params.message)
        action, content = answers.pop(0)
        return types.ElicitResult(action=action, content=content)

    async def work():
        async with connected(home, "--ask", elicitation_callback=answer) as client:
            return await buy(client, 6)

    assert anyio.run(work) == [False, True, True, True, False, True]
    assert not answers
    assert "Allow create_image on 'shop'?" in questions[0]
    assert len(home.bill) == 4
    assert not home.logged("limit_passed")


def test_stdout_holds_only_protocol_and_eof_waits_for_the_paid_call(home):
    gate_job(home, steps=steps(IMAGE), precheck="false", verify="false")
    client = Pipes(home, "--log-format", "console", "--ask")
    client.send("not JSON")
    assert client.read()["error"]["code"] == -32600
    client.send("", {"id": [], "result": {}}, tool_call("search", {"fault": "flood"}))
    assert client.read()["result"]["content"] == [{"type": "text", "text": "done"}]
    client.send(tool_call(*home.held_call(), 2), tool_call(*IMAGE, 3))
    wait_for(lambda: len(home.bill) == 2)
    client.catch_up()
    client.process.stdin.close()
    assert client.read()["id"] == 3
    home.release()
    assert client.read()["result"]["isError"] is False
    assert client.process.stdout.read() == ""
    assert client.process.wait(60) == 0
    assert len(home.bill) == 2
    assert home.logged("run_finished", status="ok")


def test_eof_with_questions_open_ends_the_run_and_buys_nothing(home):
    gate_job(home, home.vendor(trust="untrusted", supports_parallel_tool_calls=True))
    client = Pipes(home, "--ask", capabilities={"elicitation": {}})
    client.send(*(tool_call(*image(prompt=str(id)), id) for id in (1, 2, 3)))
    assert client.read()["method"] == "elicitation/create"
    client.catch_up()
    assert home.finish(client.process, seconds=40).code == 0
    assert not home.bill


def test_a_client_that_cannot_be_asked_has_said_no_and_a_pause_ends_its_run(home):
    gate_job(home, home.vendor(trust="untrusted", approve=["create_image"]))
    client = Pipes(home, "--ask")
    client.send(tool_call("animate", {}))
    assert "untrusted" in client.read()["result"]["content"][0]["text"]
    assert home.cli("pause", "desk").code == 0
    client.send(tool_call(*IMAGE))
    assert "paused" in client.read()["result"]["content"][0]["text"]
    assert client.process.wait(60) == 1
    assert home.logged("run_finished", status="interrupted")
    while_paused = home.cli("gate", "desk")
    assert while_paused.code == 75
    assert while_paused.stdout == ""
    assert not home.bill


@pytest.mark.parametrize(("is_busy", "status"), [(False, "ok"), (True, "interrupted")])
def test_a_signal_is_a_hang_up_unless_it_cuts_a_call_off(home, is_busy, status):
    gate_job(home)
    client = Pipes(home)
    client.send(tool_call(*(home.held_call() if is_busy else IMAGE)))
    wait_for(lambda: home.bill if is_busy else client.read())
    client.process.send_signal(signal.SIGTERM)
    client.process.wait(60)
    [end] = home.logged("run_finished")
    assert end["status"] == status
    assert end["spend"]["shop"]["spent"] == 20
    assert not home.leftovers()


def test_a_job_with_no_task_is_checked_and_dry_run_but_not_run(home):
    gate_job(home)
    check = home.cli("check")
    assert check.code == 0
    assert "only `cron-runner gate` can use it" in check.stderr
    assert "shop/create_image" in home.run("desk", "--dry-run").stdout
    run = home.run("desk")
    assert run.code == 2
    assert "needs a `prompt`" in run.end["error"]
