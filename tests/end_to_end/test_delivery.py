"""Notices arrive whole, and the command in them works."""

import re
import subprocess

import pytest

from cron_runner.notify.outbox import Notice
from cron_runner.notify.sending import MAX_PARTS, parts_of
from tests.rig.home import IMAGE, SCRIPTS, image, steps


def messages(hook):
    return [each.json["message"] for each in hook.received]


def answering(home, scripted, answer, url, **keys):
    home.job(model=scripted(answer).entry(), notify={"urls": [url]}, **keys)


def test_a_long_answer_comes_first_and_whole(home, scripted, web):
    hook, answer = web(), " ".join(f"word{number}" for number in range(700))
    answering(home, scripted, answer, f"json://{hook.address}")
    home.run()
    [message] = messages(hook)
    assert message.startswith(f"{answer}\n\n")


def test_a_notice_is_split_to_fit_its_service_and_no_part_is_sent_twice(home, scripted, web):
    statuses = iter([200, 503, 503, 503])
    taken = []

    def respond(request):
        if (status := next(statuses, 200)) == 200:
            taken.append(request.json["text"])
        return status, {}

    hook, words = web(respond), [f"wörd{number}" for number in range(1500)]
    answering(home, scripted, " ".join(words), f"mmost://{hook.address}/{'t' * 26}")
    home.run()
    answering(home, scripted, "[SILENT]", f"mmost://{hook.address}/{'t' * 26}")
    home.run()
    assert len(taken) > 2 and max(map(len, taken)) <= 4000  # Mattermost's most
    assert re.findall(r"wörd\d+", " ".join(taken)) == words


def test_an_answer_of_too_many_parts_is_cut_with_a_mark_and_keeps_its_details():
    parts = parts_of(Notice("job", "ok", "word " * 5000, "Spent: 5", "", 0), 200)
    assert len(parts) == MAX_PARTS
    assert "is cut here" in parts[-1] and parts[-1].endswith("Spent: 5")


def test_a_notice_and_a_ping_that_fail_once_are_tried_again(home, scripted, web):
    def once_down():
        statuses = iter([503])
        return web(lambda _: (next(statuses, 200), {}))

    hook, check = once_down(), once_down()
    answering(home, scripted, "Done.", f"json://{hook.address}", ping_url=f"{check.url}/id")
    assert home.run().named("notice_failed") == []
    assert len(hook.received) == 2
    assert [each.path for each in check.received] == ["/id/start", "/id/start", "/id"]


@pytest.mark.slow
def test_a_notice_that_cannot_be_sent_waits_for_a_later_run_even_at_a_new_url(home, scripted, web):
    down, up = web(lambda _: (503, {})), web()
    answering(home, scripted, "The report.", f"json://{down.address}/hook-secret")
    assert home.run().named("notice_failed")
    assert "1 waiting" in home.cli("list").stdout
    assert not any(
        b"hook-secret" in path.read_bytes() for path in home.path.glob("state/notices/*/*")
    )
    answering(home, scripted, "[SILENT]", f"json://{up.address}")
    home.run(), home.run()
    assert [message.partition("\n")[0] for message in messages(up)] == ["The report."]
    assert home.cli("list", "--json").json[0]["notices_waiting"] == 0


def follow_the_notice(home, hook):
    [command] = re.findall("To go on: (.*)", "\n".join(messages(hook)))
    env = {"PATH": f"{SCRIPTS}:{home.env['PATH']}", "TZ": "UTC"}  # as in another shell
    return subprocess.run(command, shell=True, env=env, cwd="/", capture_output=True).returncode


@pytest.mark.parametrize(
    ("shared", "own"),
    [
        ([{"server": "shop", "limit": 40, "per": "day"}], []),
        ([{"limit": 0.4, "per": "month"}], [{"server": "shop", "limit": 60, "per": "week"}]),
        ([{"server": "shop", "limit": 100, "per": "day"}], []),
    ],
)
@pytest.mark.parametrize("agent", ["steps", "model"])
def test_the_command_in_a_refused_runs_notice_finishes_it(home, scripted, web, shared, own, agent):
    hook, calls = web(), [image(prompt=f"{number}") for number in range(8)]
    notify = {"urls": [f"json://{hook.address}"]}
    home.config(mcp_servers={"shop": home.vendor(usd_per_unit=0.01)}, budgets=shared, notify=notify)
    task = {"steps": steps(*calls)}
    if agent == "model":
        task = {"model": scripted(calls, "Partly.", calls, "Done.").entry(max_output_tokens=1024)}
    home.job(mcp_servers=["shop"], budgets=own, **task)
    assert home.run().code == 3
    assert follow_the_notice(home, hook) == 0
    assert sorted(line["arguments"]["prompt"] for line in home.bill) == [*"01234567"]


@pytest.mark.parametrize(
    "keys",
    [
        {"budgets": [{"server": "shop", "limit": 20, "per": "run"}], "steps": steps(IMAGE, IMAGE)},
        {"steps": steps(("crawl", {}))},
    ],
)
def test_no_command_is_suggested_where_none_would_work(home, keys):
    costs = {"create_image": 20, "crawl": {"credits": 1, "times": {"argument": "limit"}}}
    home.job(shop=home.vendor(tool_costs=costs), **keys)
    result = home.run("job", "--json").json
    assert (result["status"], result["continue"]) == ("refused", None)
