"""The model's side of the loop, and its own spend, judged by the endpoint's own count."""

import itertools
import os
import socket
from decimal import Decimal

import pydantic
import pytest

from tests.rig.home import IMAGE, ROOT, image
from tests.rig.model import CUT_OFF
from tests.rig.web import HANG, HANG_UP

APIS = ["chat", "responses", "messages"]
STATUS = ("get_status", {})


def official_request_type(api):
    if api == "messages":
        from anthropic.types.message_create_params import MessageCreateParamsStreaming as Kind
    elif api == "responses":
        from openai.types.responses.response_create_params import (
            ResponseCreateParamsStreaming as Kind,
        )
    else:
        from openai.types.chat.completion_create_params import (
            CompletionCreateParamsStreaming as Kind,
        )
    return pydantic.TypeAdapter(Kind)


def unrolled(value):
    """The SDKs' types hold iterables, which are checked only as they are read."""
    if isinstance(value, dict):
        return {key: unrolled(item) for key, item in value.items()}
    is_many = hasattr(value, "__iter__") and not isinstance(value, str)
    return [unrolled(item) for item in value] if is_many else value


@pytest.mark.parametrize("api", APIS)
def test_each_api_carries_calls_and_a_refusal_in_requests_that_its_sdk_accepts(home, scripted, api):
    model = scripted([IMAGE] * 3, [IMAGE] * 3, "Five of six.")
    home.job(model=model.entry(api=api, params={"metadata": {"user_id": "u"}}))
    run = home.run()
    assert run.code == 3
    assert len(home.bill) == 5
    assert run.stdout == "Five of six.\n"
    assert run.end["spend"]["model"] == {"spent": model.billed, "spend_limit": 5, "unit": "USD"}
    kind, history = official_request_type(api), "input" if api == "responses" else "messages"
    for request in model.requests:
        assert unrolled(kind.validate_python(request)) == request  # so no field was unknown
    for earlier, later in itertools.pairwise(model.requests):
        assert later[history][: len(earlier[history])] == earlier[history]
        assert later | {history: None} == earlier | {history: None}
    assert api == "chat" or model.received[-1].body.count(b"sealed") == 2


@pytest.mark.parametrize("api", APIS)
def test_the_calls_of_a_cut_off_reply_do_not_run(home, scripted, api):
    home.job(model=scripted([IMAGE], faults=[CUT_OFF]).entry(api=api))
    run = home.run()
    assert run.code == 1
    assert home.bill == []
    assert "cut off" in run.end["error"]


@pytest.mark.parametrize(
    ("answer", "code"), [("[FAILED] No luck.", 1), (" \n", 1), ("[SILENT]", 0)]
)
def test_the_answer_decides_the_status(home, scripted, answer, code):
    home.job(model=scripted(answer).entry(), mcp_servers=[])
    assert home.run().code == code


@pytest.mark.parametrize(
    ("fault", "timeout"),
    [((500, {"error": {"message": "oops"}}), 60), pytest.param(HANG, 4, marks=pytest.mark.slow)],
    ids=["HTTP 500", "no answer"],
)
@pytest.mark.slow
def test_an_endpoint_that_keeps_failing_gets_four_tries(home, scripted, fault, timeout):
    model = scripted("Never said.", faults=itertools.repeat(fault))
    home.job(model=model.entry(timeout=timeout))
    run = home.run()
    assert run.code == 1
    assert len(model.requests) == 4
    assert "the model failed 4 times" in run.end["error"]
    holds = sum(each["cost"] for each in run.named("call_charged"))
    assert holds > 0
    assert run.end["spend"]["model"]["spent"] == (holds if fault == HANG else 0)


def test_a_failed_connection_costs_nothing(home, stack):
    """The run must end by itself: a timeout inside a try would rightly keep that try's hold."""
    closed = stack.enter_context(socket.socket())
    closed.bind(("127.0.0.1", 0))  # so that no other test's server can take the port
    model = {
        "name": "m",
        "base_url": f"http://127.0.0.1:{closed.getsockname()[1]}",
        "price": {"input_per_mtok": 1, "output_per_mtok": 1},
    }
    home.job(model=model)
    run = home.run()
    assert "cannot be reached" in run.end["error"]
    assert run.end["spend"]["model"]["spent"] == 0
    assert len(run.named("call_charged")) == len(run.named("call_settled")) == 4


@pytest.mark.parametrize(
    "reply",
    [
        (429, {"error": {"message": "You exceeded your quota.", "code": "insufficient_quota"}}),
        (200, {"error": {"message": "Add more.", "code": 402}}),
    ],
)
def test_an_account_that_is_out_of_credit_is_not_tried_again(home, scripted, reply):
    model = scripted("Never said.", faults=itertools.repeat(reply))
    home.job(model=model.entry())
    run = home.run()
    assert run.code == 1
    assert len(model.requests) == 1
    assert "out of credit" in run.end["error"]


def test_a_passing_fault_is_ridden_out(home, scripted):
    model = scripted(
        [IMAGE], "Done.", faults=[(429, {}, {"Retry-After": "0"}), None, (200, b"<html>")]
    )
    home.job(model=model.entry())
    assert home.run().code == 0
    assert len(home.bill) == 1
    assert len(model.requests) == 4


def test_max_turns_ends_a_model_that_never_stops(home, scripted):
    home.job(model=scripted([STATUS]).entry(), max_turns=7)
    run = home.run()
    assert run.code == 1
    assert len(home.bill) == 6  # the last request asks for the answer
    assert "max_turns" in run.end["error"]


@pytest.mark.parametrize("api", APIS)
def test_a_model_that_never_stops_is_never_billed_past_its_limit(home, scripted, api):
    faults = [None, HANG_UP, None, (503, {}), None, HANG_UP]
    model = scripted([("get_status", {"size": 9000})], faults=faults, is_wordy=True)
    home.job(model=model.entry(api=api, spend_limit=1), max_turns=1000)
    run = home.run()
    assert run.code == 3
    assert run.end["status"] == "refused"
    assert Decimal("0.8") < model.billed <= run.end["spend"]["model"]["spent"] <= 1
    assert run.named("call_refused", server="model", reason="spend_limit")


@pytest.mark.parametrize("keys", [{"spend_limit": 0.05}, {}])
def test_the_cap_on_output_shrinks_to_fit_a_limit_or_a_budget(home, scripted, keys):
    model = scripted([STATUS], is_wordy=True)
    budgets = [] if keys else [{"server": "model", "limit": 0.05, "per": "run"}]
    home.job(model=model.entry(**keys), budgets=budgets)
    assert home.run().code == 3
    [request] = model.requests
    assert 1024 < request["max_tokens"] < 8192 and model.billed <= Decimal("0.05")


def test_a_usd_budget_counts_the_model_and_the_servers_together(home, scripted):
    model = scripted([image()], is_wordy=True)
    home.config(budgets=[{"limit": 1, "per": "month"}], model=model.entry())
    home.job(shop=home.vendor(usd_per_unit=0.01, spend_limit=0))
    run = home.run()
    assert run.named("call_refused", reason="budget", unit="USD", spend_limit=1)
    spent = model.billed + Decimal("0.2") * len(home.bill)
    assert Decimal("0.9") < spent <= 1
    assert home.cli("budgets", "--json").json[0]["used"] == spent


def test_a_listed_model_is_priced_with_its_cache_tokens(home, web):
    usage = {
        "input_tokens": 100,
        "cache_read_input_tokens": 1000,
        "cache_creation_input_tokens": 200,
        "output_tokens": 10,
    }
    endpoint = web(lambda _: {"content": [{"type": "text", "text": "Hi."}], "usage": usage})
    home.env["ANTHROPIC_API_KEY"] = "sk-ant-for-anthropic-alone"
    home.job(
        model={"name": "claude-sonnet-4-5", "provider": "anthropic", "base_url": endpoint.url},
        mcp_servers=[],
    )
    spent = home.run().end["spend"]["model"]["spent"]
    assert spent == (100 * 3 + 1000 * Decimal("0.3") + 200 * Decimal("3.75") + 10 * 15) / 10**6
    [request] = endpoint.received
    assert request.path == "/v1/messages" and "x-api-key" not in request.headers


def test_too_many_tools_for_the_provider_is_an_error_before_any_spend(home, scripted):
    model = scripted("Never said.")
    home.job(
        model=model.entry(provider="openai", api="chat"), shop=home.vendor("--extra-tools=130")
    )
    run = home.run()
    assert run.code == 2
    assert model.requests == []
    assert "tools.include" in run.end["error"]


@pytest.mark.skipif("REAL_MODEL_URL" not in os.environ, reason="opt in with REAL_MODEL_URL")
@pytest.mark.parametrize("api", os.environ.get("REAL_MODEL_APIS", "chat").split(","))
def test_a_real_model_drives_the_demo_into_a_refusal(home, api):
    """A small model may stop early, so it has a few tries, each of which must keep the limit."""
    model = {"provider": "llamacpp", "name": os.environ.get("REAL_MODEL_NAME", "local"), "api": api}
    model |= {"base_url": os.environ["REAL_MODEL_URL"], "api_key": os.environ.get("REAL_MODEL_KEY")}
    demo = (ROOT / "jobs/demo.yaml").read_text()
    demo = demo.replace(
        "    spend_limit", f"    env: {{DEMO_BILL: {home.bill_path}}}\n    spend_limit"
    )
    home.write(
        "jobs/job.yaml",
        f"{demo}max_turns: 12\nmodel: {model | {'max_output_tokens': 600}}".replace("None", "null"),
    )
    for _ in range(5):
        home.bill_path.write_text("")
        run = home.finish(home.start("job"), seconds=1800)
        billed = sum(map(int, home.bill_path.read_text().split()))
        assert billed <= run.end["spend"]["renders"]["spent"] <= 100
        if run.named("call_refused", reason="spend_limit", spent=100):
            return
    pytest.fail("the model never asked for a sixth picture")
