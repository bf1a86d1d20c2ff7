"""`--ask`, on a real pseudo-terminal, and `--continue`."""

import os
import pty
import re
import select
import shlex
from contextlib import suppress

import pytest

from tests.rig.home import IMAGE, image, steps, wait_for

ANIMATE = ("animate", {})
COSTS = {"create_image": 20, "animate": {"credits": [5, 20], "note": "per animation"}}


def plain(shown):
    return re.sub(r"\x1b\[[\d;?]*\w|\r", "", shown.decode(errors="replace"))


def at_a_terminal(home, *arguments, answers=(), release_at=None):
    """Types the next answer at each prompt. Returns the exit code, and all that was shown.

    A held call is released once the pattern `release_at` has been shown.
    """
    ours, theirs = pty.openpty()
    home.env["TERM"] = "xterm"
    process = home.start(*arguments, stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown, typed = b"", 0
    with suppress(OSError):  # how Linux says that the other end has closed
        while select.select([ours], [], [], 40)[0] and (chunk := os.read(ours, 2**16)):
            shown += chunk
            if release_at and re.search(release_at, plain(shown)):
                home.release()
            if shown.count(b"[N]o? ") > typed:
                os.write(ours, answers[typed].encode())
                typed += 1
    os.close(ours)
    assert typed == len(answers)
    return process.wait(10), plain(shown)


def test_a_terminal_shows_the_call_in_flight_a_bar_and_a_receipt(home):
    home.job(steps=steps(IMAGE, home.held_call()), timeout=40)
    in_flight = r"[⠀-⣿] shop/create_image\nshop  █{8}░{12}  40 of 100 credits"
    code, shown = at_a_terminal(home, "job", release_at=in_flight)
    assert re.search(in_flight, shown)
    assert code == 0 and "job: ok after" in shown and '"event"' not in shown


def test_past_the_limit_it_asks_every_time_and_below_it_never(home):
    home.job(
        shop=home.vendor(tool_costs=COSTS, spend_limit=50),
        steps=steps(IMAGE, IMAGE, ANIMATE, ANIMATE, IMAGE),
    )
    code, shown = at_a_terminal(home, "job", "--ask", answers=["r\n", "once\n", "\n"])
    assert (
        "Allow animate on 'shop'?\nCosts 5-20 credits (per animation).\nThis run has used about 40 credits on 'shop' (limit 50).\n"
        in shown
    )
    assert (
        "Allow create_image on 'shop'?\nCosts about 20 credits.\nThis run has used about 80 credits"
        in shown
    )
    assert code == 3
    assert len(home.bill) == 4
    approvals = home.logged("call_approved")
    assert [each["scope"] for each in approvals] == ["run", "once"]
    assert [each["spent"] for each in approvals] == [40, 60]


def test_for_this_run_covers_trust_in_one_tool(home):
    home.job(shop=home.vendor(trust="untrusted"), steps=steps(IMAGE, IMAGE, ANIMATE))
    code, shown = at_a_terminal(home, "job", "--ask", answers=["r\n", "\x04"])
    assert "Costs about 20 credits.\n[o]nce" in shown
    assert code == 3
    assert len(home.bill) == 2


def test_nobody_is_asked_without_both_the_flag_and_a_terminal(home):
    home.job(shop=home.vendor(trust="untrusted"), steps=steps(IMAGE))
    piped = home.finish(home.start("job", "--ask", stdin=-1), input="y\n")
    assert piped.code == 3
    assert at_a_terminal(home, "job")[0] == 3
    assert home.bill == []


def test_a_person_cannot_lift_a_budget(home):
    home.job(
        shop=home.vendor(spend_limit=10),
        steps=steps(IMAGE),
        budgets=[{"server": "shop", "limit": 10, "per": "day"}],
    )
    assert at_a_terminal(home, "job", "--ask", answers=["y\n"])[0] == 3
    assert home.bill == []


def test_continued_steps_buy_only_what_is_left_and_only_once(home):
    home.job(steps=steps(*[image(n=n // 2) for n in range(7)]))
    first = home.run().end["run_id"]
    still_refused = home.run("--continue", first[:8])
    assert still_refused.code == 3
    assert len(home.bill) == 5
    command = shlex.split(home.cli("show", still_refused.end["run_id"], "--json").json["continue"])
    assert command[-2:] == ["--spend-limit", "shop=140"]
    last = home.run(*command[1:])
    assert last.code == 0
    assert [each["arguments"]["n"] for each in home.bill] == [0, 0, 1, 1, 2, 2, 3]
    [start] = last.named("run_started")
    assert start["carried"] == {"shop": 100}
    assert start["spend_limit_overrides"] == {"shop": 140}
    assert last.end["spend"]["shop"]["spent"] == home.cli("audit", "--json").json[0]["spent"] == 140
    again = home.run("job", "--continue", first, "--spend-limit", "shop=0")
    assert again.code == 2
    assert len(home.bill) == 7
    assert last.end["run_id"] in again.stderr


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_a_killed_conversation_goes_on_with_its_total_and_its_unknown_outcomes(home, scripted, api):
    slow = image(seconds=60)
    model = scripted([IMAGE, slow, ANIMATE], [slow, ANIMATE, ANIMATE, ANIMATE], "Done.")
    home.job(model=model.entry(api=api))
    process = home.start("job")
    wait_for(lambda: len(home.bill) == 2)
    process.kill()
    process.wait()
    run = home.run("--continue", home.events[0]["run_id"])
    assert [each["tool"] for each in home.bill] == ["create_image"] * 2 + ["animate"] * 2
    assert [each["reason"] for each in run.named("call_refused")] == ["duplicate", "spend_limit"]
    resumed = model.received[1].body.decode()
    assert all(
        words in resumed
        for words in ("Do the work.", "done", "may or may not", "did not run", "40 of 100")
    )
    assert run.end["spend"]["model"]["spent"] == model.billed


def test_a_budget_for_each_run_follows_the_conversation(home):
    home.job(steps=steps(IMAGE, IMAGE), budgets=[{"server": "shop", "limit": 20, "per": "run"}])
    run = home.run("--continue", home.run().end["run_id"])
    assert run.code == 3
    assert len(home.bill) == 1
    assert home.run().code == 3
    assert len(home.bill) == 2
