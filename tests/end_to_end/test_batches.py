"""`for_each`, judged by what the server was really asked to make."""

import json
import os
import pty
import sqlite3
import sys
from collections import Counter
from contextlib import closing, suppress

import pytest

from tests.rig.agent import shell
from tests.rig.home import Home, image, steps, wait_for
from tests.rig.model import ScriptedModel

BUY = steps(image(prompt="{{ item }}"))
TWO = steps(image(prompt="{{ item }} front {{ date }}"), image(prompt="{{ item }} back"))


def bought(home):
    return [line["arguments"]["prompt"] for line in home.bill]


def states(home):
    return {row["item"]: row["state"] for row in home.cli("items", "job", "--json").json}


def wanted(home, count, **keys):
    home.write("wanted.txt", "".join(f"item {number}\n" for number in range(1, count + 1)))
    home.job(for_each={"file": "wanted.txt", "once": True}, **keys)


class Painter(ScriptedModel):
    """Buys each side of the prompt's item that it has no picture of, and stops at a refusal."""

    def __init__(self, sides=("",)):
        super().__init__([])
        self.sides = sides

    def script_for(self, body):
        messages = body["messages"]
        item = messages[1]["content"].partition("<")[2].partition(">")[0]
        done = sum(each["role"] == "tool" and each["content"] == "done" for each in messages)
        if messages[-1]["role"] == "tool" and messages[-1]["content"] != "done":
            return ["That did not work."]
        if done == len(self.sides):
            return [f"Made {item}."]
        return [[image(prompt=f"{item}{self.sides[done]}")]]


@pytest.fixture
def painter(stack):
    def make(*sides):
        model = stack.enter_context(Painter(sides or ("",)))
        return model, {"prompt": "Paint <{{ item }}>.", "model": model.entry()}

    return make


def test_three_nights_buy_the_first_120_of_200_items(home, painter, store_keys):
    model, keys = painter()
    home.config(**store_keys)
    wanted(home, 200, shop=home.vendor(spend_limit=800), **keys)
    assert [home.run().code for _ in range(3)] == [3, 3, 3]
    assert bought(home) == [f"item {number}" for number in range(1, 121)]
    assert len(model.requests) == 3 * 41 * 2  # and none for the items behind the refused one
    assert Counter(states(home).values()) == {"done": 120, "waiting": 80}


def test_a_finished_list_is_skipped_and_only_a_new_or_forgotten_item_is_bought(home):
    wanted(home, 2, steps=BUY)
    first = home.run()
    assert first.stdout.startswith("== item 1 ==\n1. shop/create_image: done\n\n== item 2 ==")
    assert [each["item"] for each in first.named("call_charged")] == ["item 1", "item 2"]
    assert home.run().code == 75
    home.write("wanted.txt", "item 3\nitem 2\nitem 1\nitem 3\n")
    assert home.cli("items", "job", "--redo", "item 1").code == 0
    assert "did you mean" in home.cli("items", "job", "--redo", "item1").stderr
    assert home.run().code == 0
    assert bought(home) == ["item 1", "item 2", "item 3", "item 1"]


@pytest.mark.slow
def test_a_lost_store_forgets_neither_a_finished_item_nor_a_redo(home):
    wanted(home, 2, steps=BUY)
    home.run()
    home.cli("items", "job", "--redo", "item 2")
    home.cli("recover")
    for path in home.path.glob("state/store.sqlite*"):
        path.unlink()
    assert states(home) == {"item 1": "done", "item 2": "waiting"}


def test_without_once_each_run_does_every_item_and_continue_does_the_rest(home):
    home.job(for_each=list("abcdefg"), steps=BUY)
    home.run()
    refused = home.run("job", "--json").json
    assert [each["state"] for each in refused["items"]] == ["done"] * 5 + ["waiting"]
    assert home.run(*refused["continue"].split()[1:]).code == 0
    assert "".join(bought(home)) == "abcde" + "abcdefg"


def test_an_unfinished_items_steps_go_on_the_next_day_and_its_output_is_whole(home, set_clock):
    wanted(home, 3, steps=TWO, output="{{ item }}.txt")
    set_clock("2031-03-01T02:00Z")
    assert home.run().code == 3
    assert not (home.path / "work/job/item 3.txt").exists()
    set_clock("2031-03-02T02:00Z")
    assert home.run().code == 0
    assert bought(home)[4:] == ["item 3 front 2031-03-01", "item 3 back"]
    assert (home.path / "work/job/item 3.txt").read_text().count("done") == 2


def test_an_unfinished_items_conversation_is_carried_on_even_past_keep_runs(home, painter):
    model, keys = painter(" front", " back")
    wanted(home, 3, keep_runs="1s", **keys)
    folder = home.folder(home.run())
    for path in folder, home.path / "state/last-expiry":
        os.utime(path, (0, 0))
    home.job("other", steps=BUY, keep_runs="1s")
    home.run("other")
    assert home.run().code == 0
    assert bought(home)[4:] == ["item 3 front", "{{ item }}", "item 3 back"]
    assert "That did not work." in json.dumps(model.requests[-1])
    assert "item 2" not in json.dumps(model.requests[-1])


SCRIPT = """
import json, os, sys, urllib.request
print(sys.stdin.read().count("made and paid for"))
for side in "front", "back":
    prompt = f"{os.environ['CRON_RUNNER_INPUT_ITEM']} {side}"
    params = {"name": "shop__create_image", "arguments": {"prompt": prompt}}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    token = {"Authorization": f"Bearer {os.environ['CRON_RUNNER_TOKEN']}"}
    request = urllib.request.Request(os.environ["CRON_RUNNER_MCP_URL"], body.encode(), token)
    print(json.load(urllib.request.urlopen(request))["result"]["content"][0]["text"])
"""


def test_an_outside_agent_is_told_what_its_item_has_paid_for_and_gets_it_again_for_free(home):
    wanted(home, 3, agent={"command": sys.executable, "args": ["-c", SCRIPT]})
    assert home.run().code == 3
    [item] = home.run("job", "--json").json["items"]
    assert item["answer"].split() == ["1", "done", "done"]
    assert bought(home) == [f"item {n} {side}" for n in (1, 2, 3) for side in ("front", "back")]


def test_an_agent_for_each_of_many_items_uses_up_no_descriptors(home):
    wanted(home, 40, agent=shell("echo fine"), verify="true")
    limited = home.spawn(
        "sh", "-c", f"ulimit -n 64; exec {sys.prefix}/bin/run-job job >/dev/null 2>&1"
    )
    assert limited.wait(60) == 0


@pytest.mark.parametrize("fault", ["error", "die"])
@pytest.mark.slow
def test_a_failing_item_stops_no_other_and_is_set_aside_after_three_runs(home, web, fault):
    hook = web()
    rows = [{"id": "a", "fault": ""}, {"id": "b", "fault": fault}, {"id": "c", "fault": ""}]
    home.job(
        for_each=rows,
        once=True,
        steps=steps(image(prompt="{{ item.id }}", fault="{{ item.fault }}")),
        notify={"urls": [f"json://{hook.address}"], "when": "ok"},
    )
    assert [home.run().code for _ in range(4)] == [1, 1, 1, 75]
    # A call that killed its server may have run.
    assert "".join(bought(home)) == {"error": "abcbb", "die": "abc"}[fault]
    assert states(home) == {"a": "done", "b": "set_aside", "c": "done"}
    assert "Set aside: b: step 1" in hook.received[-1].json["message"]
    home.cli("items", "job", "--retry")
    assert states(home)["b"] == "waiting"


def test_a_call_cut_by_a_kill_is_reported_and_not_bought_again(home, web):
    hook = web()
    held = steps(home.held_call(prompt="{{ item }}"))
    wanted(home, 2, steps=held, notify={"urls": [f"json://{hook.address}"], "when": "ok"})
    process = home.start("job")
    wait_for(lambda: home.bill)
    process.kill()
    process.wait()
    home.release()
    run = home.run()
    assert bought(home) == ["item 1", "item 2"]
    assert run.named("call_unknown", item="item 1", tool="create_image")
    assert "Unknown: item 1" in hook.received[-1].json["message"]
    assert home.cli("items", "job", "--json").json[0]["unknown_calls"] == ["shop/create_image"]


def test_a_second_host_buys_only_what_an_unfinished_item_lacks(home, postgres, stack):
    other = Home(home.path.with_name("other"))
    stack.callback(other.close)
    store = postgres.new_database()
    for host in home, other:
        host.config(store=store)
        wanted(host, 4, steps=TWO, shop=home.vendor())
    assert [home.run().code, other.run().code, home.run().code] == [3, 0, 75]
    assert len(set(bought(home))) == len(home.bill) == 8


def test_a_budget_for_each_item_follows_it_and_stops_no_other(home):
    home.job(
        for_each={"items": [{"id": "a", "n": 3}, {"id": "b", "n": 9}, {"id": "c", "n": 3}]},
        once=True,
        shop=home.vendor(tool_costs={"crawl": {"credits": 1, "times": {"argument": "limit"}}}),
        steps=steps(*[("crawl", {"url": f"{n}", "limit": "{{ item.n }}"}) for n in (1, 2)]),
        budgets=[{"server": "shop", "limit": 10, "per": "item"}],
    )
    assert [home.run().code, home.run().code] == [3, 3]
    assert [line["arguments"]["limit"] for line in home.bill] == [3, 3, 9, 3, 3]
    assert states(home) == {"a": "done", "b": "failed", "c": "done"}


def test_a_usd_budget_for_each_item_holds_the_models_tokens(home, scripted):
    model = scripted([image(prompt="x")], "Done.", is_wordy=True)
    budgets = [{"limit": 0.2, "per": "item"}]
    shop = home.vendor(usd_per_unit=0.001)
    home.job(for_each=["a", "b"], model=model.entry(), budgets=budgets, shop=shop)
    home.run()
    assert 0.2 < model.billed + len(home.bill) * model.billed.from_float(0.02) <= 0.4


@pytest.mark.parametrize(
    ("status", "expected"),
    [(400, ["failed", "done", "done"]), (401, ["failed", "waiting", "waiting"])],
)
def test_only_a_model_error_that_is_not_about_the_item_stops_the_batch(
    home, scripted, status, expected
):
    wanted(home, 3, model=scripted("Done.", faults=[(status, {"error": "No."})]).entry())
    assert home.run().code == 1
    assert list(states(home).values()) == expected


def test_a_batch_by_hand_that_has_spent_waits_out_trouble_at_its_next_item(home, scripted):
    busy = 429, {}, {"Retry-After": "21"}  # longer than a run that has spent nothing waits
    wanted(home, 2, model=scripted("Done.", faults=[None, busy]).entry(), timeout=5)
    assert home.run().end["status"] == "timed_out"


def test_many_failures_in_a_row_stop_the_batch_and_the_next_run_gets_further(home):
    wanted(home, 25, steps=steps(("get_status", {"fault": "error"})))
    assert "10 items in a row failed" in home.run().end["error"]
    assert len(home.run().named("item_started")) == 20


def test_one_notice_sums_a_batch_up_with_the_answers_of_a_run_that_was_stopped(home, web):
    hook = web()
    home.job(
        for_each=[{"id": "a", "wait": 0}, {"id": "b", "wait": 60}],
        steps=steps(("shell", {"shell": "sleep {{ item.wait }}"})),
        shop=home.vendor("--tools", '["shell"]', tool_costs={"shell": 1}),
        notify={"urls": [f"json://{hook.address}"]},
    )
    process = home.start("job")
    wait_for(lambda: len(home.bill) == 2)
    process.terminate()
    assert home.finish(process).code == 1
    [notice] = [each.json["message"] for each in hook.received]
    assert notice.startswith("== a ==\n1. shop/shell: done")
    assert "Items: 1 done, 1 waiting, of 2" in notice


def test_items_come_from_a_command_that_gets_the_inputs(home):
    command = 'printf "%s-1\\n\\n%s-2\\n" "$CRON_RUNNER_INPUT_KIND" "$CRON_RUNNER_INPUT_KIND"'
    home.job(for_each={"command": command}, inputs={"kind": "fox"}, steps=BUY)
    assert home.run("job", "--input", "kind=owl").code == 0
    assert bought(home) == ["owl-1", "owl-2"]


def test_a_terminal_shows_a_bar_of_items(home):
    wanted(home, 4, steps=steps(image(prompt="{{ item }}", seconds=0.2)))
    ours, theirs = pty.openpty()
    home.start("job", stderr=theirs, env=home.env | {"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            shown += chunk
    assert "items  ██████████░░░░░░░░░░  2 of 4" in shown.decode()
    assert "Items: 4 done, of 4" in shown.decode()


def test_check_counts_the_items_in_the_worst_case(home):
    free = home.vendor(spend_limit=0)
    home.job("steps", for_each=["a", "b", "c"], steps=TWO, shop=free)
    budgets = [{"server": "shop", "limit": 50, "per": "item"}]
    home.job("model", for_each=["a", "b", "c"], model="ollama/m", shop=free, budgets=budgets)
    home.job("unknown", for_each={"command": "ls"}, steps=TWO, shop=free, budgets=budgets)
    cases = {
        each["job"]: each["per_run"] for each in home.cli("check", "--json").json["worst_cases"]
    }
    assert cases == {"steps": 120, "model": 150, "unknown": None}


def test_an_item_that_a_late_log_shows_as_done_is_not_bought_again(home):
    """A host killed just after an item tells the store on its next wake-up, in another's run."""

    def set_status(status):
        with closing(sqlite3.connect(home.path / "state/store.sqlite")) as store, store:
            store.execute("UPDATE items SET status = ? WHERE name = 'late'", [status])

    home.job(for_each=["late"], once=True, steps=steps(image(prompt="{{ item }}")))
    home.run()
    set_status("running")
    held = home.held_call(prompt="{{ item }}")
    home.job(for_each=["first", "late"], once=True, steps=steps(held))
    process = home.start("job")
    wait_for(lambda: len(home.bill) == 2)
    set_status("done")
    home.release()
    assert home.finish(process).end["status"] == "interrupted"
    assert [line["arguments"]["prompt"] for line in home.bill] == ["late", "first"]
