"""The client against servers on loopback."""

import json
from contextlib import aclosing

import anyio
import pytest

from cron_runner.config.home import Home
from cron_runner.config.plan import draft_plan
from cron_runner.config.schema.jobs import Overrides
from cron_runner.endpoints.requests import wanted_cap
from cron_runner.models.client import ModelClient
from cron_runner.models.conversation import Conversation
from cron_runner.models.turns import ModelError
from cron_runner.redaction import Secrets
from tests.rig.certificates import Authority
from tests.rig.model import RENDERERS
from tests.rig.streams import events_of
from tests.rig.web import HANG, HANG_UP

WINDOW = "ask for the window"


@pytest.fixture
def resolved(home, clean_environment):
    def resolve(entry):
        home.job(model=entry, mcp_servers=[])
        loaded = Home(home.path)
        return draft_plan(loaded, loaded.job("job"), Overrides()).plan.model

    return resolve


@pytest.fixture
def talk(resolved):
    """Returns, for each step, the window, the reply or the error."""

    async def run(model, steps):
        conversation, results = Conversation(model, "Be brief.", []), []
        conversation.add_prompt("Go.")
        async with aclosing(ModelClient(model, Secrets())) as client:
            for step in steps:
                try:
                    if step == WINDOW:
                        results.append(await client.context_window())
                    else:
                        results.append(await client.post(conversation.body(100)))
                except ModelError as error:
                    results.append(error)
        return results

    return lambda entry, *steps: anyio.run(run, resolved(entry), steps or ["post"])


def events(api):
    whole = RENDERERS[api]("Done.", [], 10, 5, False)
    return list(events_of(api, whole, {"stream_options": {"include_usage": True}}))


def rejection(message):
    return 400, {"error": {"message": message}}


def ways_asked(model):
    return ["+".join(key for key in each if "stream" in key) for each in model.requests]


@pytest.mark.parametrize(
    ("fault", "then"),
    [
        (rejection("Unknown field: stream_options"), ["stream", ""]),  # which gives no usage
        (rejection("Your organization must be verified to stream this model."), ["", ""]),
    ],
)
def test_a_server_that_rejects_streaming_is_asked_without(talk, scripted, fault, then):
    model = scripted("Done.", faults=[fault])
    assert [reply.text for reply in talk(model.entry(), "post", "post")] == ["Done.", "Done."]
    assert ways_asked(model) == ["stream+stream_options", *then]


def test_an_error_that_only_mentions_a_stream_does_not_end_streaming(talk, scripted):
    model = scripted("Done.", faults=[rejection("No tool may be named stream.")] * 2)
    error, reply = talk(model.entry(), "post", "post")
    assert error.is_final and reply.text == "Done."
    assert ways_asked(model) == ["stream+stream_options", "", "stream+stream_options"]


@pytest.mark.parametrize(
    ("api", "count", "event", "is_billed", "is_final"),
    [
        ("chat", 0, {"error": {"code": 502, "message": "Oh."}}, False, False),
        ("chat", 2, {"choices": [{"error": {"message": "Oh."}}]}, True, False),
        ("messages", 3, {"type": "error", "error": {"message": "Oh."}}, True, False),
        ("responses", 1, {"type": "error", "code": "rate_limit", "message": "Oh."}, False, False),
        (
            "responses",
            2,
            {"response": {"error": {"code": "bio_policy", "message": "Oh."}}},
            True,
            True,
        ),
    ],
)
def test_an_error_event_is_an_error(talk, scripted, api, count, event, is_billed, is_final):
    stream = iter([*events(api)[:count], f"data: {json.dumps(event)}\n\n".encode()])
    [error] = talk(scripted(faults=[stream]).entry(api=api))
    assert error.reason.endswith(": Oh.")
    assert (error.may_be_billed, error.is_final) == (is_billed, is_final)


@pytest.mark.parametrize(("api", "end"), [("chat", HANG), ("messages", HANG_UP)])
def test_a_finished_stream_counts_however_it_closes(talk, scripted, api, end):
    [reply] = talk(scripted(faults=[iter([*events(api), end])]).entry(api=api))
    assert (reply.text, reply.usage.output_tokens) == ("Done.", 5)


def test_a_silence_in_a_stream_ends_it(talk, scripted):
    [error] = talk(scripted(faults=[iter([*events("chat")[:2], HANG])]).entry(timeout=1))
    assert "silent for 1 s" in error.reason and error.may_be_billed and not error.is_final


def test_a_wrong_content_type_does_not_matter(talk, scripted):
    plain = 200, RENDERERS["chat"]("Done.", [], 10, 5, False), {"Content-Type": "text/event-stream"}
    model = scripted(faults=[plain, (200, b"".join(events("chat")))])
    assert [reply.text for reply in talk(model.entry(), "post", "post")] == ["Done.", "Done."]


def test_an_untrusted_certificate_is_final(talk, scripted, tmp_path):
    tls = Authority(tmp_path / "ca").issue("model").server_context()
    [error] = talk(scripted("Never said.", tls=tls).entry())
    assert error.is_final and not error.may_be_billed and "not trusted" in error.reason


def listing(**fields):
    return {"/v1/models": {"data": [{"id": "scripted", **fields}]}}


PROPERTIES = {"/props": {"default_generation_settings": {"n_ctx": 2048}}}
RUNNING = [{"name": "other", "context_length": 1}, {"name": "scripted:latest", "context_length": 9}]


@pytest.mark.parametrize(
    ("provider", "said", "windows"),
    [
        ("llamacpp", listing(meta={"n_ctx": 8192, "n_ctx_train": 99}), [8192, 8192]),
        ("llamacpp", listing(meta={"n_ctx_train": 99}) | PROPERTIES, [2048, 2048]),
        ("custom", listing(max_model_len=6000), [6000, 6000]),
        ("custom", listing(owned_by="library"), [None, 4096]),
        ("custom", {"/v1/models": HANG_UP}, [None, None]),
        ("custom", {"/v1/models": {"data": 5}}, [None, None]),
        ("ollama", {"/api/ps": {"models": RUNNING}}, [9, 9]),
        ("ollama", {}, [None, 4096]),
    ],
)
def test_a_local_server_is_asked_for_its_window(talk, scripted, provider, said, windows):
    model = scripted("Done.")
    model.about_models = said
    assert talk(model.entry(provider=provider), WINDOW, "post", WINDOW)[::2] == windows
    assert len(model.requests) == 1


def test_a_window_that_is_given_or_listed_is_not_asked_for(talk, scripted):
    model = scripted()
    assert talk(model.entry(provider="ollama", context_window=777), WINDOW) == [777]
    assert talk(model.entry(name="gpt-4o"), WINDOW) == [128_000]
    assert model.asked == []


@pytest.mark.parametrize(
    ("name", "cap"),
    [("gpt-4.1", 32_000), ("gpt-4o-mini", 16_384), ("anthropic/claude-3.5-haiku", 8192)],
)
def test_the_default_cap_is_within_the_models_own(resolved, scripted, name, cap):
    entry = scripted().entry
    assert resolved(entry(name=name)).max_output_tokens == cap
    assert wanted_cap({"model": name}, resolved(entry(name="gpt-4"))) == cap
    assert resolved(entry(name=name, max_output_tokens=50_000)).max_output_tokens == 50_000
