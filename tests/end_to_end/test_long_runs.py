"""A paid run ends with an answer, whatever its window and its limits, and buys nothing twice."""

import json
import os
import re
import sys
from decimal import Decimal

import pytest

from tests.benchmarks.measure import measure
from tests.rig.home import IMAGE, ROOT, SCRIPTS, image
from tests.rig.model import CUT_OFF, ScriptedModel
from tests.rig.shopper import Shopper

APIS = ["chat", "responses", "messages"]


def bought(home):
    return [each["arguments"]["prompt"] for each in home.bill]


def items(count):
    return [f"item-{number}" for number in range(count)]


def restarts(run):
    return [each["reason"] for each in run.named("conversation_restarted")]


@pytest.mark.parametrize("api", APIS)
def test_results_that_overflow_a_known_window_go_on_in_a_new_conversation(home, stack, api):
    model = stack.enter_context(Shopper(5, 45_000, window=32_000))
    home.job(model=model.entry(api=api, context_window=32_000))
    run = home.run()
    assert (run.code, run.stdout) == (0, "Bought 5.\n")
    assert bought(home) == items(5)
    assert set(restarts(run)) == {"window"} and model.rejected == 0
    assert "Do the work." in json.dumps(model.last_body)
    assert "the colour is teal" in json.dumps(model.last_body)
    assert run.end["spend"]["model"]["spent"] == model.billed


@pytest.mark.parametrize("states_window", [True, False])
@pytest.mark.parametrize("at_once", [1, 5])
def test_an_unknown_window_is_learnt_from_the_error(home, stack, states_window, at_once):
    model = Shopper(5, 45_000, window=8192, states_window=states_window, at_once=at_once)
    home.job(model=stack.enter_context(model).entry())
    run = home.run()
    assert (run.code, run.stdout) == (0, "Bought 5.\n")
    assert bought(home) == items(5)
    assert model.rejected


def test_a_task_that_cannot_fit_fails_with_the_remedy(home, stack):
    model = stack.enter_context(Shopper(1, 10, window=500))
    home.job(model=model.entry(), prompt="Long. " * 1000)
    run = home.run()
    assert run.code == 1 and "shorten the prompt" in run.end["error"]
    assert home.bill == []


def test_a_model_that_forgets_a_paid_call_is_given_its_result_again(home, scripted):
    """This model plays its script from the start in each conversation."""
    first, second = image(prompt="a", size=9000), image(prompt="b", size=9000)
    model = scripted(
        [first], [second], [image(prompt="c", size=9000)], [image(prompt="d")], "Done."
    )
    home.job(model=model.entry(context_window=8192))
    run = home.run()
    assert restarts(run)
    assert (run.code, bought(home)) == (0, ["a", "b", "c", "d"])
    assert "was not bought again" in model.results()[0]


def test_a_long_result_is_cut_at_max_result_and_paged_for_free(home, scripted):
    text = "".join(f"{number:04} " for number in range(500))
    fetch = image(result={"content": [{"type": "text", "text": text}]})
    pages = [("read_result", {"call": 1, "offset": offset}) for offset in (1000, "2000", 9999)]
    model = scripted([fetch], [*pages, ("read_result", {"call": 77})], "Done.")
    home.job(model=model.entry(), shop=home.vendor(max_result=1000))
    assert home.run().code == 0
    *parts, past_the_end, unknown = model.results()
    assert "".join(part.partition("\n[")[0] for part in parts) == text
    assert '{"call": 1, "offset": 1000}' in parts[0]
    assert "no more" in past_the_end and "number of a call" in unknown
    assert len(home.bill) == 1


def test_paging_does_not_follow_a_link_that_took_a_results_place(home, stack):
    secret = home.write("config.yaml", "# private words\n")

    class Swapping(ScriptedModel):
        def script_for(self, body):
            for path in home.path.glob("state/runs/*/files/001.txt"):
                path.unlink()
                path.symlink_to(secret)
            return self.script

    model = stack.enter_context(
        Swapping([[image(size=2000)], [("read_result", {"call": 1})], "Done."])
    )
    home.job(model=model.entry(), shop=home.vendor(max_result=1000))
    assert home.run().code == 0
    assert model.results()[1].startswith("xxx")


@pytest.mark.parametrize("api", APIS)
def test_the_last_turn_asks_for_the_answer(home, stack, api):
    model = stack.enter_context(Shopper(9, 10))
    home.job(model=model.entry(api=api), max_turns=4)
    run = home.run()
    assert (run.end["status"], run.stdout) == ("failed", "Bought 3.\n")
    assert "max_turns" in run.end["error"]
    assert len(run.named("call_charged", server="model")) == 4


def test_a_model_that_finishes_on_its_last_turn_is_ok(home, stack):
    home.job(model=stack.enter_context(Shopper(3, 10)).entry(), max_turns=4)
    run = home.run()
    assert (run.code, run.stdout) == (0, "Bought 3.\n")


@pytest.mark.parametrize("as_budget", [False, True])
def test_money_is_kept_for_the_answer(home, stack, as_budget):
    model = stack.enter_context(Shopper(200, 20_000))
    budgets = [{"server": "model", "limit": 0.5, "per": "run"}] if as_budget else []
    entry = model.entry(spend_limit=0 if as_budget else 0.5)
    home.job(model=entry, shop=home.vendor(spend_limit=0), budgets=budgets)
    run = home.run()
    assert run.end["status"] == "refused" and run.named("call_refused", server="model")
    assert run.stdout == f"Bought {len(home.bill)}.\n" and len(home.bill) > 3
    assert Decimal("0.3") < model.billed <= Decimal("0.5")


def test_a_reply_that_the_limit_cuts_off_is_a_refusal(home, scripted):
    model = scripted("Half an ans", faults=[CUT_OFF], is_wordy=True)
    home.job(model=model.entry(spend_limit=0.05))
    run = home.run()
    assert (run.code, run.stdout) == (3, "Half an ans\n")
    assert run.named("call_refused", server="model", reason="spend_limit")


def test_the_model_is_told_what_is_left_of_each_budget(home, scripted):
    model = scripted([IMAGE], "Done.")
    home.job(model=model.entry(), budgets=[{"server": "shop", "limit": 70, "per": "month"}])
    assert [home.run().code, home.run().code] == [0, 0]
    assert ": 50 left" in model.requests[-1]["messages"][0]["content"]


def test_ollama_has_the_task_where_it_drops_nothing(home, stack):
    model = stack.enter_context(Shopper(5, 45_000))
    home.job(model=model.entry(provider="ollama"))
    run = home.run()
    assert (run.code, bought(home)) == (0, items(5))
    assert model.largest < 4096
    assert "Do the work." in model.last_body["messages"][0]["content"]


@pytest.mark.parametrize("change", ["nothing", "tools", "api", "masking"])
def test_a_continued_run_replays_its_conversation_only_if_it_is_unchanged(home, stack, change):
    model = stack.enter_context(Shopper(4, 10))
    home.write(".env", "TOKEN=sk-4f9aB2c7D1e8F3g6H5\n")
    prompt = "Use sk-4f9aB2c7D1e8F3g6H5." if change == "masking" else "Buy."
    home.job(model=model.entry(), prompt=prompt, max_turns=3)
    first = home.run()
    shop = home.vendor("--extra-tools=1") if change == "tools" else None
    home.job(
        model=model.entry(api="messages" if change == "api" else "chat"), prompt=prompt, shop=shop
    )
    run = home.run("--continue", first.end["run_id"])
    assert (run.code, bought(home)) == (0, items(4))
    assert restarts(run) == ([] if change == "nothing" else ["history"])


def test_a_servers_instructions_and_a_tool_that_it_adds_reach_the_model(home, scripted):
    unlock = image(prompt="unlock", new_tools=["create_image", "animate", "film"])
    model = scripted([unlock], [("film", {})], "Done.")
    shop = home.vendor("--instructions=Film at dawn.", extra_costs={"film": 7})
    home.job(model=model.entry(), shop=shop)
    run = home.run()
    assert (run.code, restarts(run)) == (0, ["tools"])
    assert [each["tool"] for each in home.bill] == ["create_image", "film"]
    assert run.end["spend"]["shop"]["spent"] == 27
    assert "Film at dawn." in model.requests[0]["messages"][0]["content"]


def test_a_call_under_a_shortened_name_reaches_its_tool_at_its_price(home, stack):
    class Careless(ScriptedModel):
        def respond(self, request):
            reply = super().respond(request)
            return (re.sub(rb"mcp__shop__", b"functions.", event) for event in reply)

    home.job(model=stack.enter_context(Careless([[IMAGE], "Done."])).entry())
    run = home.run()
    assert (run.code, len(home.bill), run.end["spend"]["shop"]["spent"]) == (0, 1, 20)


@pytest.mark.slow
def test_200_turns_of_40_kb_end_with_the_answer_in_memory_that_does_not_grow(home, stack):
    def peak_mib(turns):
        model = stack.enter_context(Shopper(turns, 40_000, window=128_000))
        entry = model.entry(context_window=128_000, spend_limit=0)
        home.job(model=entry, shop=home.vendor(spend_limit=0), max_turns=500)
        home.bill_path.write_text("")
        cost = measure(home, SCRIPTS / "run-job", "job")
        assert bought(home) == items(turns) and model.rejected == 0
        return cost.mib

    short, long = peak_mib(30), peak_mib(200)
    assert long < short + 3  # the further results alone are 6.5 MiB


@pytest.mark.skipif("REAL_MODEL_URL" not in os.environ, reason="opt in with REAL_MODEL_URL")
@pytest.mark.parametrize("api", os.environ.get("REAL_MODEL_APIS", "chat").split(","))
def test_a_real_model_finishes_a_job_whose_results_are_five_times_its_window(home, api):
    """Each chapter is over 8,192 tokens."""
    model = {"provider": "llamacpp", "name": os.environ.get("REAL_MODEL_NAME", "local"), "api": api}
    model |= {"base_url": os.environ["REAL_MODEL_URL"], "params": {"temperature": 0}}
    library = {
        "command": sys.executable,
        "args": [str(ROOT / "tests/rig/library.py"), str(home.bill_path)],
    }
    home.job(
        prompt="Call get_chapter five times, with the numbers 1, 2, 3, 4 and 5. "
        "Then say the colour of each chapter.",
        model=model | {"max_output_tokens": 400},
        shop=library | {"tool_costs": {"get_chapter": 1}, "spend_limit": 20},
        max_turns=12,
    )
    run = home.finish(home.start("job"), seconds=1800)
    print(run.stdout, restarts(run))
    assert sorted(each["number"] for each in home.bill) == [1, 2, 3, 4, 5]
    assert run.code == 0 and "teal" in run.stdout.lower() and "[SILENT]" not in run.stdout
