"""Provider trouble is waited out or passed to a fallback, and `ok` means that the model finished."""

import itertools
import time

import pytest

from cron_runner.agents.retries import GaveUp, Retries
from cron_runner.markers import has_marker
from cron_runner.models.turns import ModelError
from tests.rig.home import IMAGE, image
from tests.rig.shopper import Shopper

OVERLOADED = 529, {"error": {"type": "overloaded_error", "message": "Overloaded"}}


def chat(content, finish="stop"):
    choice = {"message": {"role": "assistant", "content": content}, "finish_reason": finish}
    return 200, {"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 5}}


@pytest.mark.slow
def test_a_minute_of_trouble_after_paid_work_is_waited_out(home, stack):
    class Troubled(Shopper):
        since = None

        def fault_for(self, body):
            if home.bill:
                self.since = self.since or time.monotonic()
                return OVERLOADED if time.monotonic() - self.since < 60 else None
            return None

    home.job(model=stack.enter_context(Troubled(2, 10)).entry())
    run = home.finish(home.start("job"), seconds=180)
    assert (run.code, run.stdout, len(home.bill)) == (0, "Bought 2.\n", 2)


def test_retry_for_ends_the_waiting(home, scripted):
    model = scripted([IMAGE], faults=itertools.chain([None], itertools.repeat(OVERLOADED)))
    home.job(model=model.entry(retry_for=1))
    run = home.run()
    assert run.code == 1 and "retry_for" in run.end["error"]
    assert len(model.requests) == 3


@pytest.mark.parametrize(
    "fault",
    [
        OVERLOADED,
        (404, {"error": {"message": "The model is retired."}}),
        (429, {}, {"Retry-After": "90"}),
    ],
    ids=["overloaded", "retired", "a long wait"],
)
def test_a_fallback_goes_on_under_the_same_limit_and_repeats_no_call(home, stack, fault):
    faults = itertools.chain([None, None], itertools.repeat(fault))
    first, second = (stack.enter_context(Shopper(4, 10, faults=each)) for each in (faults, ()))
    home.job(
        model=first.entry(api_key="sk-for-the-first-1", fallback=[second.entry(api="messages")])
    )
    second.keeps_requests = True
    run = home.run()
    assert (run.code, run.stdout, len(home.bill)) == (0, "Bought 4.\n", 4)
    assert [each["reason"] for each in run.named("conversation_restarted")] == ["fallback"]
    assert run.end["spend"]["model"]["spent"] == first.billed + second.billed
    assert "sk-for-the-first-1" not in str(second.received)


def test_a_fallback_with_no_price_or_with_its_own_limit_is_an_error_before_any_spend(
    home, scripted
):
    model = scripted("Never said.")
    unpriced = {"name": "unheard-of", "base_url": model.url}
    for fallback, said in (unpriced, "no price"), (model.entry(spend_limit=9), "move it there"):
        home.job(model=model.entry(fallback=[fallback]))
        run = home.run()
        assert run.code == 2 and said in run.end["error"]
    assert model.requests == []


def test_waits_grow_follow_the_provider_and_stop_at_retry_for(monkeypatch):
    class Model:
        class entry:
            retry_for = 600

    clock = [1000.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    retries, waits = Retries([Model()]), []
    assert retries.after(ModelError("429", retry_after=36), is_impatient=False) == 36
    with pytest.raises(GaveUp):
        while True:
            waits.append(retries.after(ModelError("503"), is_impatient=False))
            clock[0] += waits[-1]
    assert 570 < sum(waits) <= 600 and waits[0] <= 2 and max(waits) <= 30


@pytest.mark.parametrize(
    "slip",
    [
        chat(None),
        chat('<tool_call>{"name": "create_image", "arguments": {}}</tool_call>'),
        chat("<think>Let me see.</think>"),
        chat("Half an ans", finish="a_reason_of_its_own"),
    ],
    ids=["null", "a call as text", "only thinking", "an unknown finish"],
)
def test_what_is_no_answer_is_asked_for_again_and_then_fails(home, scripted, slip):
    once, always = scripted("Done.", faults=[slip]), scripted("", faults=itertools.repeat(slip))
    home.job(model=once.entry(), mcp_servers=[])
    run = home.run()
    assert (run.code, run.stdout) == (0, "Done.\n")
    home.job(model=always.entry(), mcp_servers=[])
    run = home.run()
    assert (run.code, run.stdout, len(always.requests)) == (1, "", 3)
    assert "no answer" in run.end["error"]


def test_a_reply_that_ran_into_the_window_is_never_ok(home, scripted):
    model = scripted("", faults=itertools.repeat(chat("Half an ans", finish="model_length")))
    home.job(model=model.entry(), mcp_servers=[])
    assert home.run().end["status"] == "failed"


def test_a_failure_after_thinking_fails_and_the_thinking_is_not_delivered(home, scripted):
    home.job(model=scripted([image()], "<think>Hm.</think>**[FAILED]** No luck.").entry())
    run = home.run()
    assert (run.code, run.stdout) == (1, "**[FAILED]** No luck.\n")


@pytest.mark.parametrize(
    ("answer", "counts"),
    [
        ("[FAILED] No luck.", True),
        ("  **[failed]**: no luck", True),
        ("# [FAILED]\nNo luck.", True),
        ("[FAILED: the site was down]", True),
        ("Status: [FAILED] no luck", True),
        ("I tried twice.\n\n[FAILED] The site was down.", True),
        ("I tried twice.\n[FAILED]\nThe site was down.\nSorry.", True),
        ("The site was down. [FAILED]", True),
        ("Two tests were marked [FAILED] and I fixed them.", False),
        ("The log said:\n[FAILED] test_a\nI fixed that.", False),
        ("Nothing failed.", False),
    ],
)
def test_a_marker_counts_where_models_put_it_and_not_where_it_is_quoted(answer, counts):
    assert has_marker(answer, "FAILED") == counts
