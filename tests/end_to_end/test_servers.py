"""Connections, protocol versions and results."""

import json
import sys

import pytest

from tests.rig.home import (
    IMAGE,
    SDK_VENDOR,
    VENDOR,
    free_port,
    image,
    is_listening,
    steps,
    wait_for,
)

TERMS = {"tool_costs": {"create_image": 20}, "spend_limit": 100}
OAUTH = {"auth": "oauth", "oauth": {"client_id": "me", "client_secret": "open-sesame"}}


@pytest.mark.parametrize(
    "transport", ["stdio", "http", pytest.param("sse", marks=pytest.mark.slow)]
)
def test_an_sdk_server_works_under_a_limit_on_old_and_new_protocols(home, transport):
    shop = {"command": sys.executable, "args": [SDK_VENDOR, str(home.bill_path), "stdio"]}
    if transport != "stdio":
        port = free_port()
        home.spawn(sys.executable, SDK_VENDOR, home.bill_path, transport, port)
        wait_for(lambda: is_listening(port))
        shop = {
            "url": f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp/'}",
            "type": transport,
        }
    for runs, protocol in enumerate(["legacy", "stateless"], start=1):
        home.job(shop=shop | TERMS | {"protocol": protocol}, steps=steps(*[IMAGE] * 6))
        run = home.run()
        assert run.code == 3, run.stderr
        assert len(home.bill) == 5 * runs, run.stderr


def test_a_server_that_exits_on_the_new_probe_works_by_default(home):
    home.job(shop=home.vendor("--exit-on-probe"), steps=steps(IMAGE))
    assert home.run().code == 0


def test_no_http_status_makes_a_call_go_twice(home, scripted):
    statuses = [307, 308, 401, 429, 500, 502]
    model = scripted([image(status=status) for status in statuses] + [IMAGE], "Done.")
    shop = home.http_vendor(spend_limit=0)
    home.job(model=model.entry(), shop=shop | {"url": shop["url"].replace("/mcp", "/moved")})
    run = home.run()
    assert [each["arguments"].get("status") for each in home.bill] == [*statuses, None]
    outcomes = [each["outcome"] for each in run.named("call_finished", server="shop")]
    assert outcomes == ["error"] * 4 + ["unknown"] * 2 + ["ok"]
    assert "HTTP 429" in model.results()[3]


def test_an_http_server_that_dies_inside_a_call_ends_the_call(home, scripted):
    model = scripted([image(fault="die")], [image(n=1)], [image(n=2)], "It died.")
    home.job(model=model.entry(), shop=home.http_vendor())
    run = home.run()
    assert run.code == 0
    assert len(home.bill) == 1
    assert run.named("call_finished", server="shop")[0]["outcome"] == "unknown"
    assert "did not run, and cost nothing" in model.results()[-1]


def test_oauth_gets_a_new_token_after_a_401_and_sends_the_call_once_more(home, scripted):
    model = scripted([image(n=1), image(status=401), image(n=2)], "Done.")
    home.job(model=model.entry(), shop=home.http_vendor("--oauth", **OAUTH))
    run = home.run()
    # This vendor records what it turns away too, and each 401 revokes the token.
    sent = [{"n": 1}, {"status": 401}, {"status": 401}, {"n": 2}, {"n": 2}]
    assert [each["arguments"] for each in home.bill] == sent
    assert [each["outcome"] for each in run.named("call_finished", server="shop")] == [
        "ok",
        "error",
        "ok",
    ]


def test_a_server_that_needs_a_browser_fails_at_once_and_says_so(home):
    shop = home.http_vendor("--oauth")
    for keys in {"auth": "oauth"}, {}:
        home.job(shop=shop | keys, steps=steps(IMAGE))
        run = home.run()
        assert run.code == 1 and "browser login" in run.end["error"]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (
            {"command": "sh", "args": ["-c", "seq 500 >&2; echo No API key >&2; exit 4"]},
            "500\nNo API key",
        ),
        ({"command": "no-such-server"}, "'no-such-server' is not on PATH"),
        ({"command": "sleep", "args": ["60"], "connect_timeout": 0.3}, "connect_timeout"),
        ({"tools": {"include": []}}, "offers no tools"),
    ],
)
def test_a_named_server_that_cannot_be_used_fails_the_run_before_any_request(
    home, scripted, change, said
):
    model = scripted("I will improvise.")
    home.job(model=model.entry(), shop=home.vendor() | change)
    run = home.run()
    assert run.code == 1
    assert model.requests == []
    assert said in run.end["error"] and said in run.named("server_skipped")[0]["error"]


def test_a_job_that_names_no_server_uses_those_that_load(home, scripted):
    started = home.path / "started"
    bad = {"command": "touch", "args": [str(started)], "tool_costs": {"x": 1}, "spend_limt": 5}
    off = {"command": "${UNSET}", "enabled": False}
    model = scripted([IMAGE], "Done.")
    home.config(model=model.entry(), mcp_servers={"shop": home.vendor(), "bad": bad, "off": off})
    home.write("jobs/job.yaml", "prompt: Go.")
    run = home.run()
    assert run.code == 0
    assert len(home.bill) == 1
    assert not started.exists()
    assert [each["server"] for each in run.named("server_skipped")] == ["bad"]
    system = model.requests[0]["messages"][0]["content"]
    assert all(
        words in system
        for words in ("loaded:\n- bad", "create_image: 20 credits", "0 of 100", "Nobody can")
    )
    home.config(model=model.entry(), mcp_servers={"bad": bad})
    assert home.run().code == 2


def test_servers_start_and_are_called_side_by_side(home, scripted):
    def waiting_for(other, own):
        script = f'touch {own}; until [ -e {other} ]; do sleep 0.02; done; exec "$@"'
        return home.vendor(
            command="sh", args=["-c", script, "sh", sys.executable, VENDOR, str(home.bill_path)]
        )

    _, held = home.held_call()
    model = scripted([("a__create_image", held), ("b__create_image", {})], "Done.")
    home.job(
        model=model.entry(), mcp_servers={"a": waiting_for("b", "a"), "b": waiting_for("a", "b")}
    )
    process = home.start("job")
    wait_for(lambda: home.logged("call_finished", server="b"))
    home.release()
    run = home.finish(process)
    finished = [each["server"] for each in run.named("call_finished", tool="create_image")]
    assert finished == ["b", "a"]


def test_paged_tools_are_all_listed_and_then_filtered(home, scripted):
    model = scripted("Done.")
    wanted = {"include": ["extra_2?", "animate"], "exclude": "animate"}
    home.job(
        model=model.entry(), shop=home.vendor("--extra-tools=30", "--page-size=4", tools=wanted)
    )
    run = home.run()
    offered = [tool["function"]["name"] for tool in model.requests[0]["tools"]]
    assert offered == [
        "mcp__shop__animate",
        *(f"mcp__shop__extra_{n}" for n in range(20, 30)),
        "read_result",
    ]
    assert not run.named("cost_key_unmatched")


def test_images_and_long_text_go_to_disk_and_the_model_gets_their_paths(home, scripted):
    odd = {"content": [{"type": "hologram", "id": 5}]}
    model = scripted(
        [
            image(image_bytes=2_000_000),
            image(size=300_000),
            image(result=odd),
            image(fault="flood"),
        ],
        "Done.",
    )
    home.job(model=model.entry())
    picture, text = sorted((home.folder(home.run()) / "files").iterdir())
    assert picture.suffix == ".png"
    assert picture.stat().st_size == 2_000_004
    assert text.stat().st_size == 300_000
    told = model.results()
    assert told[0].count(str(picture)) == 2 and len(told[0]) < 1000
    assert str(text) in told[1] and len(told[1]) < 51_000
    assert json.loads(told[2]) == odd["content"][0]
    assert told[3] == "done"


@pytest.mark.parametrize("kind", ["vendor", "http_vendor"])
def test_a_result_past_the_size_limit_is_refused_and_stays_charged(home, kind):
    home.job(shop=getattr(home, kind)(), steps=steps(image(size=33 * 2**20)))
    run = home.run()
    assert run.code == 1
    assert run.end["spend"]["shop"]["spent"] == 20
    assert "over 32 MiB" in run.stdout


def test_too_many_tools_or_calls_are_refused(home, scripted):
    home.job(shop=home.vendor("--extra-tools=5000"), steps=steps(IMAGE))
    assert "over 5,000 tools" in home.run().end["error"]
    home.job(model=scripted([("get_status", {})] * 1001).entry())
    assert "over 1,000 calls" in home.run().end["error"]
    assert not home.bill


def test_a_servers_text_cannot_steer_the_terminal(home):
    hostile = {"content": [{"type": "text", "text": "\x1b]0;owned\x07[bold]"}]}
    home.job(steps=steps(image(result=hostile)))
    run = home.run("job", "--log-format=console")
    shown = run.stdout + run.stderr + home.cli("show", home.events[0]["run_id"]).stdout
    assert "\x1b" not in shown and shown.count(r"\x1b]0;owned\x07[bold]") == 2


def test_a_result_with_half_an_emoji_is_not_lost(home):
    halved = {"content": [{"type": "text", "text": "paid for HALF"}]}
    server = f"{sys.executable} -S {VENDOR} {home.bill_path} | sed -u 's/HALF/\\\\ud83d/'"
    home.job(shop=home.vendor(command="sh", args=["-c", server]), steps=steps(image(result=halved)))
    assert home.run().stdout == "1. shop/create_image: paid for ?\n"
