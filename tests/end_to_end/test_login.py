"""Browser logins, in which the test plays the browser, and the runs that live on them."""

import signal
import sys
import threading
from datetime import UTC, datetime, timedelta

import pytest

from tests.rig.home import IMAGE, free_port, image, steps, wait_for
from tests.rig.oauth import Issuer, Shop, log_in

COMMAND = "`cron-runner login shop`"
slow = pytest.mark.slow


@pytest.fixture
def issuer(stack):
    return stack.enter_context(Issuer())


@pytest.fixture
def shop(stack, issuer, home):
    shop = stack.enter_context(Shop(issuer))
    home.job(shop=shop.entry(), steps=steps(IMAGE))
    return shop


def spent(home):
    events = home.logged("call_charged", server="shop") + home.logged("call_settled", server="shop")
    return sum(each["cost"] for each in events)


def hold_refresh(issuer, hook):
    """Make refreshes wait at a hook. Return the events that show one waiting, and let it go."""
    reached, release = threading.Event(), threading.Event()

    def wait():
        reached.set()
        release.wait(60)

    setattr(issuer, hook, wait)
    return reached, release


@pytest.mark.slow
def test_a_login_from_start_to_logout(home, issuer, shop, scripted):
    model = scripted([image(then="expire"), image(n=2)], "Done.")
    home.job(shop=shop.entry(), model=model.entry())
    assert any(COMMAND in each for each in home.cli("check", "--json").json["warnings"])
    login = log_in(home)
    assert login.code == 0, login.stderr

    run = home.run()
    assert run.code == 0, run.stderr
    assert shop.bill == [{"then": "expire"}, {"n": 2}]
    assert (issuer.refreshes, spent(home)) == (1, 40)

    logins = home.path / "state/logins"
    assert {path.stat().st_mode & 0o077 for path in [logins, *logins.rglob("*")]} == {0}
    files = [path for path in home.path.rglob("*") if path.is_file() and logins not in path.parents]
    seen = [path.read_bytes() for path in files] + [each.body for each in model.received]
    seen.append((login.stdout + run.stdout + run.stderr).encode())
    assert model.received[-1].body.count(b"Drawn with [secret] and [secret]") == 2
    assert [token for token in issuer.issued if token.encode() in b"".join(seen)] == []

    assert home.cli("logout", "shop").stderr == ""
    assert issuer.refresh_token is None and list(logins.iterdir()) == []
    requests = len(model.received)
    run = home.run()
    assert run.code == 1 and COMMAND in run.end["error"] and len(model.received) == requests


@slow
def test_over_ssh_the_redirect_is_pasted_and_a_dead_login_spends_nothing(home, issuer, shop):
    login = log_in(home, paste=lambda url: f"\nhttp://[oops\n{url[:-3]}\n {url} \n")
    assert login.code == 0, login.stderr
    issuer.revoke()
    for _ in range(2):
        run = home.run()
        assert run.code == 1 and COMMAND in run.end["error"]
    assert (issuer.reuses, home.logged("call_charged")) == (1, [])


def test_a_call_that_is_lost_after_its_401_is_charged_and_not_sent_again(home, issuer, shop):
    home.job(shop=shop.entry(), steps=steps(image(then="expire"), image(then="hang_up")))
    log_in(home)
    run = home.run()
    assert [each["outcome"] for each in run.named("call_finished")] == ["ok", "unknown"]
    assert (len(shop.bill), spent(home)) == (2, 40)


@slow
def test_twenty_runs_at_once_share_each_refresh(home, issuer, shop):
    log_in(home)
    issuer.expire()
    issuer.after_refresh = lambda: issuer.closing.wait(1)  # so that others want it meanwhile
    everyone = threading.Barrier(20, action=issuer.expire, timeout=80)
    shop.after_call = lambda arguments: arguments["n"] == 1 and everyone.wait()
    for number in range(20):
        home.job(f"job{number}", shop=shop.entry(), steps=steps(image(n=1), image(n=2)))
    runs = [home.finish(each) for each in [home.start(f"job{n}") for n in range(20)]]
    assert [run.end.get("error") for run in runs] == [None] * 20
    assert (issuer.refreshes, issuer.reuses, len(shop.bill), spent(home)) == (2, 0, 40, 800)


@slow
def test_a_token_past_its_time_is_refreshed_before_it_is_sent(home, issuer, shop, set_clock):
    log_in(home)
    shop.received.clear()
    set_clock((datetime.now(UTC) + timedelta(hours=2)).isoformat())
    assert home.run().code == 0
    assert {each.headers["authorization"] for each in shop.received} == {
        f"Bearer {issuer.issued[2]}"
    }


@slow
def test_no_run_begins_in_the_last_seconds_of_a_dead_login(home, issuer, shop, set_clock):
    log_in(home)
    issuer.before_refresh = lambda: (400, {"error": "invalid_grant"})
    set_clock((datetime.now(UTC) + timedelta(seconds=3571)).isoformat())
    assert COMMAND in home.run().end["error"] and shop.bill == []
    assert COMMAND in home.cli("check").stderr
    assert log_in(home).code == 0
    assert COMMAND not in home.cli("check").stderr and home.run().code == 0


@slow
def test_a_login_that_dies_in_mid_run_costs_no_more(home, shop):
    home.job(shop=shop.entry(), steps=steps(image(then="revoke"), IMAGE))
    log_in(home)
    run = home.run()
    assert run.code == 1 and COMMAND in run.stdout
    assert (len(shop.bill), spent(home)) == (1, 20)


@slow
def test_an_issuer_that_is_down_is_waited_for_and_the_login_is_kept(home, issuer, shop):
    log_in(home)
    issuer.expire()
    issuer.before_refresh = lambda: (503, {})
    home.job("hasty", shop=shop.entry(connect_timeout=7), steps=steps(IMAGE))
    assert "the login is kept" in home.run("hasty").end["error"]
    issuer.before_refresh = lambda: None
    assert home.run().code == 0


@slow
@pytest.mark.parametrize(
    ("stop", "hook"), [(signal.SIGTERM, "after_refresh"), (signal.SIGKILL, "before_refresh")]
)
def test_a_run_stopped_in_mid_refresh_leaves_the_login_usable(home, issuer, shop, stop, hook):
    home.job(shop=shop.entry(connect_timeout=20), steps=steps(IMAGE))
    log_in(home)
    issuer.expire()
    reached, release = hold_refresh(issuer, hook)
    process = home.start("job")
    assert reached.wait(40)
    process.send_signal(stop)
    if stop == signal.SIGTERM:
        issuer.closing.wait(1)  # time in which it could drop the request
        release.set()
    home.finish(process)
    setattr(issuer, hook, lambda: None)
    run = home.run()
    assert (run.code, issuer.refreshes, issuer.reuses) == (0, 1, 0), run.stderr


@slow
def test_a_call_that_times_out_waiting_for_a_token_is_free_and_never_sent(home, issuer, shop):
    issuer.lifetime = 2
    log_in(home)
    home.job(shop=shop.entry(timeout=5), steps=steps(image(n=1), image(n=2)))
    release = threading.Event()

    def outlast_the_token(_):
        issuer.closing.wait(issuer.lifetime)
        issuer.lifetime = 3600
        issuer.after_refresh = lambda: release.wait(60)
        shop.after_call = lambda _: None

    shop.after_call = outlast_the_token
    process = home.start("job")
    wait_for(lambda: len(home.logged("call_finished")) == 2)
    issuer.closing.wait(3)  # longer than a connection is given to close
    release.set()
    home.finish(process)
    assert (len(shop.bill), spent(home)) == (1, 20)
    home.job(shop=shop.entry(), steps=steps(IMAGE))
    assert (home.run().code, issuer.reuses) == (0, 0)


@slow
def test_tokens_never_go_to_another_url(home, issuer, shop, stack):
    log_in(home)
    other = stack.enter_context(Shop(issuer))
    home.job("moved", shop=other.entry(), steps=steps(IMAGE))
    assert COMMAND in home.run("moved").end["error"] and other.received == []
    refusal = home.cli("login", "shop")
    assert refusal.code == 2 and "--job" in refusal.stderr
    assert log_in(home, "--job", "moved").code == 0
    assert home.run("moved").code == 0


@slow
def test_a_client_that_was_registered_by_hand(home, issuer, shop):
    issuer.registers = False
    refusal = home.cli("login", "shop")
    assert refusal.code == 1 and "client_id" in refusal.stderr
    redirect = f"http://127.0.0.1:{free_port()}/back"
    issuer.clients["mine"] = [redirect]
    oauth = {"client_id": "mine", "redirect_uri": redirect, "scope": "draw read"}
    home.job(shop=shop.entry(oauth=oauth), steps=steps(IMAGE))
    assert log_in(home).code == 0
    assert any("scope=draw+read" in each.path for each in issuer.received)
    issuer.expire()
    assert (home.run().code, issuer.refreshes) == (0, 1)


@slow
@pytest.mark.parametrize("source", ["config", "include", "package"])
def test_the_server_may_be_defined_anywhere(home, shop, source):
    entry = shop.entry()
    keys = {}
    if source == "include":
        home.write("other.json", {"mcpServers": {"shop": {"url": entry.pop("url")}}})
        keys = {"include": ["other.json"]}
    elif source == "package":
        schema = "https://agent-plugins.org/schemas/1.0.0/{}.schema.json".format
        server = {"type": "streamable-http", "url": entry.pop("url")}
        home.write("plugins/p/plugin.json", {"$schema": schema("plugin"), "name": "p"})
        home.write("plugins/p/mcp.json", {"$schema": schema("mcp"), "mcpServers": {"shop": server}})
        keys = {"plugins": {"enabled": ["p"]}}
    home.config(mcp_servers={"shop": entry}, **keys)
    home.job(mcp_servers=["shop"], steps=steps(IMAGE))
    assert log_in(home).code == 0
    assert home.run().code == 0


@slow
def test_a_declined_login_leaves_the_old_one(home, issuer, shop):
    log_in(home)
    issuer.declines = True
    login = log_in(home)
    assert login.code == 1 and "access_denied" in login.stderr
    assert home.run().code == 0


@slow
def test_the_users_own_browser_is_opened(home, shop):
    follow = "import sys, urllib.request as r; r.urlopen(sys.argv[1])"
    browser = home.write("browser", f"#!{sys.executable}\n{follow}\n")
    browser.chmod(0o755)
    home.env["BROWSER"] = str(browser)
    assert "Logged in" in home.cli("login", "shop").stdout


@slow
def test_what_cannot_be_logged_in_to_says_why(home, shop):
    secret = {"client_id": "me", "client_secret": "open-sesame"}
    servers = {"plain": shop.entry(auth="none"), "robot": shop.entry(oauth=secret)}
    home.config(mcp_servers=servers | {"unset": shop.entry(url="${NO_SUCH_URL}")})
    expected = {"shp": "shop", "plain": "auth: oauth", "robot": "no login", "unset": "NO_SUCH_URL"}
    for name, said in expected.items():
        refusal = home.cli("login", name)
        assert refusal.code == 2 and said in refusal.stderr
    assert "no login" in home.cli("logout", "..").stdout


@slow
def test_a_damaged_login_is_named_and_logout_clears_it(home, shop):
    log_in(home)
    home.write("state/logins/shop/oauth.sqlite3", "not a database" * 100)
    assert "`cron-runner logout shop`" in home.run().end["error"]
    assert home.cli("logout", "shop").code == 0
    assert log_in(home).code == 0


def test_client_credentials_find_the_issuer_in_the_challenge(home, issuer, shop):
    entry = shop.entry(oauth={"client_id": "me", "client_secret": "open-sesame"})
    home.job(shop=entry, steps=steps(image(then="expire"), IMAGE))
    run = home.run()
    assert (run.code, len(shop.bill), spent(home)) == (0, 2, 40)
    assert "Drawn with [secret]" in run.stdout
