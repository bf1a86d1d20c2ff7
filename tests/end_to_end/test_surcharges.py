"""Providers that bill more than their standard rates, judged by the endpoint's own bill."""

from decimal import Decimal

import pytest

from tests.rig.model import PRICE, ScriptedModel

LIMIT = Decimal("0.3")
STATUS = ("get_status", {})


class Seller(ScriptedModel):
    """Uses all of its cap, bills at its own rates, and adds `shown` to each reply."""

    def __init__(self, rates, shown=None, usage=None, script=([STATUS],)):
        super().__init__(script, is_wordy=True)
        self.rates = [Decimal(str(rate)) for rate in rates]
        self.shown, self.usage = shown or {}, usage or {}

    def bill(self, body, usd):
        """The standard rates do not apply."""

    def amended(self, body, reply):
        reply |= self.shown
        tokens_in, tokens_out = list(reply["usage"].values())[:2]
        reply["usage"] |= self.usage
        self.charge(body, reply["usage"], tokens_in, tokens_out)
        return reply

    def charge(self, body, usage, tokens_in, tokens_out):
        self.billed += (tokens_in * self.rates[0] + tokens_out * self.rates[1]).scaleb(-6)

    def job(self, home, name, **keys):
        home.job(model={"name": name, "base_url": f"{self.url}/v1", "spend_limit": 0.3, **keys})
        return home.run()


class Xai(Seller):
    def charge(self, body, usage, tokens_in, tokens_out):
        reasoning = 100_000
        usage["total_tokens"] += reasoning
        super().charge(body, usage, tokens_in, tokens_out + reasoning)


class OpenRouter(Seller):
    """Takes the dearest route that the request allows."""

    def charge(self, body, usage, tokens_in, tokens_out):
        ceiling = body.get("provider", {}).get("max_price", {"prompt": 99, "completion": 99})
        routes = [(2, 10), (Decimal("2.2"), 11), (4, 20), (12, 60)]
        self.rates = max(
            (prompt, completion)
            for prompt, completion in routes
            if prompt < ceiling["prompt"] and completion < ceiling["completion"]
        )
        cost = Decimal(tokens_in * self.rates[0] + tokens_out * self.rates[1]).scaleb(-6)
        usage["cost"] = float(cost)
        self.billed += cost


def spent(run):
    return run.end["spend"]["model"]["spent"]


FAST_IN_THE_US = {"speed": "fast", "inference_geo": "us"}
PRIORITY = {"service_tier": "priority"}
ULTRAFAST = {"service_tier": "ultrafast"}
SURCHARGES = {
    "fast, in the US": (
        {"rates": (11, 55), "usage": FAST_IN_THE_US},
        {"name": "claude-opus-5", "provider": "anthropic", "params": FAST_IN_THE_US},
    ),
    "a workspace that defaults to the US": (
        {"rates": (5.5, 27.5), "usage": {"inference_geo": "us"}},
        {"name": "claude-opus-5", "provider": "anthropic"},
    ),
    "a project that defaults to priority": (
        {"rates": (2.5, 20), "shown": PRIORITY},
        {"name": "gpt-5", "provider": "openai"},
    ),
    "priority on the user's own price": (
        {"rates": (6, 30), "shown": PRIORITY},
        {"name": "gpt-5", "price": PRICE},
    ),
    "the user's own factor": (
        {"rates": (7.5, 60), "shown": ULTRAFAST},
        {"name": "gpt-5", "params": ULTRAFAST, "surcharges": {"service_tier": {"ultrafast": 6}}},
    ),
}


@pytest.mark.parametrize("case", SURCHARGES)
def test_a_surcharge_is_held_and_booked(home, stack, case):
    billing, keys = SURCHARGES[case]
    seller = stack.enter_context(Seller(**billing))
    run = seller.job(home, **keys)
    assert run.end["status"] == "refused"
    assert LIMIT * Decimal("0.7") < seller.billed == spent(run) <= LIMIT
    assert all(each["modes"] for each in run.named("call_finished", server="model"))


def test_reasoning_outside_the_cap_is_held(home, stack):
    seller = stack.enter_context(Xai((2, 6)))
    run = seller.job(home, "grok-4.7")
    assert run.end["status"] == "refused" and not seller.requests
    assert "500,000 tokens of reasoning outside the cap" in run.end["error"]
    run = seller.job(home, "grok-4.7", spend_limit=4)
    assert 0 < seller.billed == spent(run) <= 4


@pytest.mark.parametrize(
    ("routing", "route"),
    [({}, 11), ({"max_price": {"prompt": 5, "completion": 21}}, 20)],
)
def test_openrouter_takes_no_route_that_the_hold_does_not_cover(home, stack, routing, route):
    seller = stack.enter_context(OpenRouter((0, 0)))
    params = {"provider": {"sort": "throughput", **routing}}
    run = seller.job(home, "~anthropic/claude-sonnet-latest", provider="openrouter", params=params)
    assert 0 < seller.billed == spent(run) <= LIMIT
    assert seller.rates[1] == route
    for request in seller.requests:
        assert request["provider"]["sort"] == "throughput"
        assert request["cache_control"] == {"type": "ephemeral"}


@pytest.mark.parametrize(
    ("billing", "said"),
    [
        ({"shown": ULTRAFAST}, "surcharges: {service_tier: {ultrafast: 2}}"),
        ({"usage": {"num_sources_used": 4}}, "no price is known for search sources"),
    ],
)
def test_a_reply_with_an_unknown_surcharge_keeps_its_hold_and_fails(home, stack, billing, said):
    seller = stack.enter_context(Seller((1, 1), **billing))
    run = seller.job(home, "gpt-5")
    assert run.end["status"] == "failed" and said in run.end["error"]
    [hold] = run.named("call_charged")
    assert spent(run) == hold["cost"]
    assert len(seller.requests) == 1 and not home.bill


def test_an_unknown_surcharge_is_sent_only_with_no_limit(home, stack):
    seller = stack.enter_context(Seller((1.25, 10), shown=ULTRAFAST, script=["Done."]))
    model = (
        f"model:\n  name: gpt-5\n  base_url: {seller.url}\n  params:\n    service_tier: ultrafast"
    )
    home.write("jobs/job.yaml", f"prompt: Go.\n{model}\n")
    run = home.run()
    assert run.code == 2 and not seller.requests
    assert "job.yaml:6: model.params.service_tier: no price is known" in run.stderr
    run = seller.job(home, "gpt-5", params=ULTRAFAST, spend_limit=0)
    assert run.end["status"] == "ok" and spent(run) == seller.billed
