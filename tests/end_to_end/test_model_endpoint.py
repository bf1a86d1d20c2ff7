"""The model endpoint, judged by the scripted model's own bill."""

import base64
import http.client
import json
import socket
import threading
from contextlib import closing, suppress
from decimal import Decimal

import pytest

from tests.rig import needs
from tests.rig.agent import PATHS, PlayedAgent, in_background, reply_on, request_for, tool_call
from tests.rig.home import IMAGE, wait_for
from tests.rig.model import CUT_STREAM, ScriptedModel
from tests.rig.web import HANG_UP

KEY = "sk-real-4f9a8b7c6d5e4f3a2b1c"


@pytest.fixture(autouse=True)
def landlock():
    needs.landlock()


class HeldModel(ScriptedModel):
    """Stops each stream after its first event, until `go_on` is set."""

    def __init__(self, *arguments, **options):
        self.go_on = threading.Event()
        super().__init__(*arguments, **options)

    def respond(self, request):
        reply = super().respond(request)
        return self._held(reply) if request.json.get("stream") else reply

    def _held(self, events):
        yield next(events)
        self.go_on.wait(60)
        yield from events


@pytest.fixture
def held(stack):
    model = stack.enter_context(HeldModel(["Hi."]))
    stack.callback(model.go_on.set)
    return model


def play(home, model, name="job", **entry):
    return PlayedAgent(home, name, model=model.entry(**entry), mcp_servers=[])


def spent(run):
    return run.end["spend"]["model"]["spent"]


def open_stream(agent, **fields):
    """Return a connection, and its response, once the first event has come."""
    connection = agent.begin(PATHS["messages"], request_for("messages", stream=True, **fields))
    response = connection.getresponse()
    assert response.readline() == b"event: message_start\n"
    return connection, response


def test_every_api_streamed_and_plain_settles_at_the_bill(home, scripted):
    model = scripted("Hi there.")
    agent = play(home, model, api_key=KEY)
    for api in PATHS:
        plain, streamed = agent.ask(api), agent.ask(api, stream=True)
        assert b"Hi there." in plain.body
        assert streamed.headers["content-type"] == "text/event-stream"
        assert b"here." in streamed.body
    unasked = agent.ask(stream=True)
    assert all(event["choices"] for event in unasked.events)
    assert unasked.body.endswith(b"data: [DONE]\n\n")
    asked = agent.ask(stream=True, stream_options={"include_usage": True})
    assert asked.json["usage"]["completion_tokens"] == 50

    headers = {"anthropic-beta": "one,two ", "openai-organization": "org-other"}
    assert agent.send("/v1/messages?beta=true", request_for("messages"), headers).status == 200
    last = model.received[-1]
    assert last.path == "/v1/messages?beta=true"
    assert last.headers["anthropic-beta"] == "one,two"
    assert last.headers["x-api-key"] == KEY
    assert "openai-organization" not in last.headers
    assert agent.token not in repr(model.received)

    run = agent.leave()
    assert run.end["status"] == "ok"
    assert len(run.named("call_settled")) == 9
    assert spent(run) == model.billed


@pytest.mark.slow
def test_the_official_clients_work_and_do_not_resend_a_refused_request(home, scripted):
    import anthropic
    import openai

    model = scripted("Hi there.")
    agent = play(home, model, spend_limit=0.5)
    url, messages = agent.env["OPENAI_BASE_URL"], [{"role": "user", "content": "Hello."}]
    gpt = openai.OpenAI(base_url=url, api_key=agent.env["OPENAI_API_KEY"])
    claude = anthropic.Anthropic(base_url=url.removesuffix("/v1"), api_key=agent.token)
    asked = {"model": "scripted", "messages": messages}
    assert [each.id for each in gpt.models.list()] == ["scripted"]
    assert gpt.chat.completions.create(**asked).choices[0].message.content == "Hi there."
    chunks = gpt.chat.completions.create(**asked, stream=True)
    assert "".join(each.choices[0].delta.content or "" for each in chunks) == "Hi there."
    assert gpt.responses.create(model="scripted", input=messages).output_text == "Hi there."
    *_, last = gpt.responses.create(model="scripted", input=messages, stream=True)
    assert last.response.output_text == "Hi there."
    assert claude.messages.create(**asked, max_tokens=999).content[-1].text == "Hi there."
    with claude.messages.stream(**asked, max_tokens=128_000) as stream:
        assert stream.get_final_text() == "Hi there."
    messages[0]["content"] = "x" * 10**6
    with pytest.raises(openai.APIStatusError, match="would cross the spend limit"):
        gpt.chat.completions.create(**asked)
    with pytest.raises(anthropic.APIStatusError, match="would cross the spend limit"):
        claude.messages.create(**asked, max_tokens=999)
    run = agent.leave(1)
    assert run.end["refusals"] == 2
    assert spent(run) == model.billed


def test_bytes_pass_as_they_come_and_an_agent_that_leaves_is_still_settled(home, held):
    agent = play(home, held, spend_limit=1)
    connection, _ = open_stream(agent, max_tokens=128_000)
    impatient = agent.begin(PATHS["chat"], request_for("chat"))  # the first holds all there is
    agent.catch_up()
    impatient.close()
    connection.close()
    agent.exit()
    wait_for(lambda: not home.leftovers())
    assert not home.logged("run_finished")
    held.go_on.set()
    run = agent.outcome()
    assert run.end["status"] == "ok"
    assert len(held.received) == 1
    assert spent(run) == held.billed


def test_a_cut_or_lost_reply_keeps_its_hold_and_the_agent_sees_it_fail(home, scripted):
    model = scripted("Hi.", faults=[CUT_STREAM] * 3 + [HANG_UP])
    agent = play(home, model)
    for api in PATHS:
        with pytest.raises(http.client.IncompleteRead):
            agent.ask(api, stream=True)
    assert agent.ask().status == 502
    run = agent.leave(0)
    assert run.end["status"] == "failed"
    assert "the model failed" in run.end["error"]
    assert len(run.named("call_finished", outcome="unknown")) == 4
    assert spent(run) == sum(each["cost"] for each in run.named("call_charged"))
    assert spent(run) > model.billed


def test_the_cap_is_added_or_lowered_and_the_thinking_budget_with_it(home, scripted):
    model = scripted("Hi.")
    agent = play(home, model, spend_limit=1)

    def sent(api, **fields):
        assert agent.ask(api, **fields).status == 200
        return model.requests[-1]

    def caps(request):
        return {key: request[key] for key in request if key.lower().startswith("max_")}

    assert caps(sent("responses")).keys() == {"max_output_tokens"}
    usual = sent("chat")["max_tokens"]
    assert caps(sent("chat", max_completion_tokens=70, MAX_TOKENS=10**6)) == {"max_tokens": 70}
    for odd in 10**30, -1, 0, "999999", 1e9, True, None, [5]:
        assert sent("chat", max_tokens=odd)["max_tokens"] == usual
    thinking = {"type": "enabled", "budget_tokens": 127_999}
    lowered = sent("messages", max_tokens=128_000, thinking=thinking)
    assert 60_000 < lowered["max_tokens"] < 1_000_000 / 15
    assert 50_000 < lowered["thinking"]["budget_tokens"] < lowered["max_tokens"]
    assert spent(agent.leave()) == model.billed


def test_a_request_is_priced_by_the_model_it_names_and_an_image_by_its_area(home, scripted):
    model = scripted("Hi.")
    agent = play(home, model, spend_limit=0.5, api="messages")
    assert "OPENAI_API_KEY" not in agent.env
    assert agent.env["ANTHROPIC_API_KEY"] == agent.token
    usage = agent.ask("messages", model="claude-haiku-4-5").json["usage"]
    source = {"type": "base64", "data": base64.b64encode(bytes(2**20)).decode()}
    model.faults = iter([{"content": [], "usage": {"input_tokens": 1600, "output_tokens": 9}}])
    assert agent.ask("messages", [{"type": "image", "source": source}]).status == 200
    assert model.requests[-1]["messages"][0]["content"][0]["source"] == source
    [haiku, _] = agent.leave().named("call_settled")
    assert haiku["tool"] == "claude-haiku-4-5"
    assert haiku["reported"] == Decimal(usage["input_tokens"] + 5 * usage["output_tokens"]) / 10**6


def test_what_has_no_bound_is_taken_out_or_refused_and_logged(home, scripted):
    model = scripted("Hi.")
    agent = play(home, model)
    own, search = {"type": "function", "name": "f"}, {"type": "web_search"}
    assert agent.ask("responses", tools=[search, own, {"type": "mcp"}]).status == 200
    assert agent.ask("responses", tools=[search], tool_choice="required").status == 200
    with_own, with_none = model.requests
    assert with_own["tools"] == [own]
    assert not with_none.keys() & {"tools", "tool_choice"}

    fetched = [{"type": "image_url", "image_url": {"url": f"{model.url}/a.png"}}]
    refused = {
        "no price is known": agent.ask(model="nobody-knows"),
        "previous_response_id": agent.ask("responses", previous_response_id="resp_1"),
        "not inline": agent.ask("chat", fetched),
        "beyond the cap": agent.ask(n=8),
    }
    for words, reply in refused.items():
        assert reply.status == 402
        assert words in reply.json["error"]["message"]
    for path in "/v1/embeddings", "/v1/messages/batches", "/v1/responses/../images/generations":
        assert agent.send(path, request_for("chat")).status == 404
    run = agent.leave()
    assert len(model.received) == 2
    assert run.end["status"] == "refused"
    assert len(run.named("call_refused", reason="unpriced")) == 4
    assert len(run.named("request_trimmed")) == 2
    assert len(run.named("request_rejected")) == 3


def test_the_jobs_params_count_in_the_hold(home, scripted):
    model = scripted("Hi.")
    agent = play(home, model, spend_limit=0.05, params={"guide": "word " * 20_000})
    reply = agent.ask(max_tokens=10)
    run = agent.leave(1)
    assert model.billed == 0
    assert reply.status == 402
    assert reply.headers["x-should-retry"] == "false"
    assert reply.json["error"]["message"] == run.named("call_refused")[0]["message"]
    assert run.code == 3


@pytest.mark.slow
def test_an_agent_that_stays_after_a_402_is_ended(home, scripted):
    agent = play(home, scripted("Hi."), spend_limit=0.001)
    assert agent.ask().status == 402
    run = agent.outcome()
    assert run.end["status"] == "refused"
    assert "would cross the spend limit" in run.end["error"]
    assert not home.leftovers()


def converse_until_refused(agent, opening, growth):
    messages = [{"role": "user", "content": "x" * opening}]
    while True:
        reply = agent.ask("messages", messages=messages, max_tokens=128_000, stream=True)
        if reply.status != 200:
            return reply.status
        messages.append({"role": "user", "content": f"{len(messages)} {'y' * growth}"})


@pytest.mark.parametrize(
    ("is_wordy", "limit", "opening", "growth"),
    [
        (False, 1, 50_000, 2000),
        (True, 5, 50_000, 2000),
        pytest.param(True, 5, 100, 0, marks=pytest.mark.slow),
        pytest.param(False, 0.5, 100, 0, marks=pytest.mark.slow),
        pytest.param(False, 5, 90_000, 8000, marks=pytest.mark.slow),
    ],
)
def test_five_requests_at_a_time_for_128000_tokens_use_most_of_the_limit(
    home, scripted, is_wordy, limit, opening, growth
):
    model = scripted("Hi.", is_wordy=is_wordy)
    agent = play(home, model, spend_limit=limit, api="messages")
    talks = [in_background(converse_until_refused, agent, opening, growth) for _ in range(5)]
    assert [talk.result() for talk in talks] == [402] * 5
    run = agent.leave(1)
    assert run.end["status"] == "refused"
    assert 0.9 * limit <= model.billed <= limit
    assert spent(run) == model.billed


@pytest.mark.slow
def test_two_runs_use_most_of_one_budget_and_never_pass_it(home, scripted):
    home.config(budgets=[{"limit": 2, "per": "month"}])
    model = scripted("Hi.")
    agents = [play(home, model, name) for name in ("one", "two")]
    talks = [in_background(converse_until_refused, each, 50_000, 2000) for each in agents * 2]
    assert [talk.result() for talk in talks] == [402] * 4
    runs = [agent.leave(1) for agent in agents]
    assert 1.8 <= model.billed <= 2
    assert sum(map(spent, runs)) == model.billed


def test_calls_under_a_usd_budget_wait_for_this_runs_hold_and_anothers(home, held):
    shop = home.vendor(usd_per_unit=0.01, tool_costs={"create_image": 20, "animate": 500})
    budgets = [{"limit": 1, "per": "month"}]
    home.config(mcp_servers={"shop": shop | {"spend_limit": 999}}, budgets=budgets)
    holder, other = (
        PlayedAgent(home, name, model=held.entry(), mcp_servers=["shop"]) for name in "ab"
    )
    _, stream = open_stream(holder, max_tokens=128_000)
    assert "would cross the budget" in other.call("animate", {})["content"][0]["text"]
    calls = [agent.begin("/mcp", tool_call(*IMAGE)) for agent in (holder, other)]
    request = other.begin(PATHS["chat"], request_for("chat"))
    holder.catch_up()
    other.catch_up()
    assert not home.bill
    assert len(held.received) == 1
    held.go_on.set()
    stream.read()
    assert [reply_on(call).json["result"]["isError"] for call in calls] == [False, False]
    assert reply_on(request).status == 200
    assert len(home.bill) == 2
    assert holder.leave().end["refusals"] == 0
    assert other.leave().end["refusals"] == 1


def test_max_turns_counts_only_the_requests_that_were_answered(home, scripted):
    model = scripted("Hi.", faults=[(500, {"error": {"message": "Busy."}})])
    agent = PlayedAgent(home, model=model.entry(), mcp_servers=[], max_turns=2)
    assert agent.ask().status == 500
    assert agent.ask(n=2).status == 402
    assert [agent.ask().status for _ in range(3)] == [200, 200, 402]
    run = agent.outcome()
    assert run.end["status"] == "failed"
    assert "max_turns (2)" in run.end["error"]
    assert spent(run) == model.billed


def test_a_pause_stops_the_next_request(home, scripted):
    model = scripted("Hi.")
    agent = play(home, model)
    assert home.cli("pause", "job").code == 0
    assert agent.ask().status == 402
    assert agent.outcome().end["status"] == "interrupted"
    assert not model.received


def test_the_real_key_never_reaches_the_agent(home, scripted):
    error = {"type": "error", "error": {"message": f"Bad key {KEY}."}}
    event = f"event: error\ndata: {json.dumps(error)}\n\n".encode()
    in_pieces = (event[start : start + 7] for start in range(0, len(event), 7))
    model = scripted("Hi.", faults=[(401, error), error, iter([event]), in_pieces])
    home.env["OPENAI_API_KEY"] = KEY
    agent = play(home, model, api_key="${OPENAI_API_KEY}")
    for _ in range(4):
        assert agent.ask("messages").json["error"]["message"] == "Bad key [secret]."
    assert KEY not in repr(agent.env)
    run = agent.leave(0, agent.token)
    assert run.stdout == "[secret]\n"
    assert KEY not in run.stderr


def is_dropped(connection):
    with closing(connection), suppress(ConnectionError):
        return connection.recv(1) == b""
    return True


def test_no_token_no_service_and_bodies_heads_and_connections_have_limits(home, scripted):
    model = scripted("Hi.")
    agent = PlayedAgent(home, model=model.entry())
    for given in "", "Bearer ", "Bearer é", f"Bearer {agent.token[:-1]}":
        for path, body in ("/mcp", tool_call(*IMAGE)), (PATHS["chat"], request_for("chat")):
            assert agent.send(path, body, {"authorization": given}).status == 401
    assert agent.ask(text="x" * 2**25).status == 413

    address = "127.0.0.1", agent.port
    endless = socket.create_connection(address, 60)
    endless.sendall(b"POST /mcp HTTP/1.1\r\nx-long: " + b"x" * 2**16)
    assert is_dropped(endless)
    idle = [socket.create_connection(address, 60) for _ in range(256)]
    assert is_dropped(socket.create_connection(address, 60))
    for connection in idle:
        connection.shutdown(socket.SHUT_WR)
        assert is_dropped(connection)

    assert not home.bill
    assert not model.received
    assert agent.ask().status == 200
    assert agent.leave().code == 0


def odd_bodies():
    yield from (b"", b"[]", b"null", b"\xff\xfe", b'{"model": 5}', b'{"model": "scripted"')
    for depth in *range(900, 1000, 3), 10**5:
        for field in b"messages", b"context_management":
            yield b'{"model": "scripted", "%s": %s}' % (field, b"[" * depth + b"]" * depth)
    fields = "model", "messages", "input", "tools", "system", "thinking", "reasoning", "stream"
    fields += "stream_options", "service_tier", "provider", "cache_control", "thinking_budget"
    values = None, "", "x" * 300, -1, 10**40, 1e300, [], [None], [[]], [{"type": []}], {"ttl": {}}
    odd = [{field: value} for field in fields for value in values]
    odd += [{"thinking": {"budget_tokens": 10**40}}, {"reasoning": {"max_tokens": 10**400}}]
    odd += [{"thinking.budget_tokens": 5, "thinking": "x"}, {"prompt_cache_options.ttl": "9h"}]
    image = {"type": "image", "source": {"type": "base64", "data": [0] * 200_000}}
    odd += [{"messages": [image]}, {"Model": "o1-pro"}]
    yield from (request_for("chat") | each for each in odd)


def test_odd_bodies_get_a_clean_answer_and_cost_nothing(home, web):
    provider = web(lambda _: (400, {"error": {"message": "Odd."}}))
    price = {"input_per_mtok": 3, "output_per_mtok": 15}
    model = {"name": "scripted", "base_url": provider.url, "price": price}
    agent = PlayedAgent(home, model=model, mcp_servers=[])
    for body in odd_bodies():
        reply = agent.send(PATHS["chat"], body)
        assert reply.status in (400, 402), str(body)[:200]
        assert reply.json["error"]["message"] != "The run has stopped.", str(body)[:200]
    run = agent.leave(1)
    assert run.end["status"] in ("failed", "refused")
    assert spent(run) == 0
    assert min(each["cost"] for each in run.named("call_charged")) > 0
    assert not any(b'"Model"' in each.body for each in provider.received)
