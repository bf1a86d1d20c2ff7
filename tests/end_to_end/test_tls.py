"""Servers and models behind TLS, and client certificates."""

import pytest

from tests.rig import needs
from tests.rig.certificates import Authority
from tests.rig.home import IMAGE, image, steps

PASSWORD = "pw-7Hq2xLm9"


@pytest.fixture
def authority(home):
    return Authority(home.path / "tls")


@pytest.fixture
def stranger(home):
    return Authority(home.path / "stranger")


@pytest.fixture
def strict_shop(home, authority):
    """A server that asks each client for a certificate from the authority."""
    flags = f"--tls={authority.issue('server').both}", f"--client-ca={authority.path}"
    return home.http_vendor(*flags, ssl_verify="tls/ca.pem")


def buy(home, shop):
    home.job(shop=shop, steps=steps(IMAGE))
    return home.run()


def assert_bought(home, run):
    assert run.code == 0, run.stderr
    assert len(home.bill) == 1


def assert_not_sent(home, run, reason):
    assert run.code == 1
    assert reason in run.end["error"]
    assert not home.bill and not run.named("call_charged")


# The server's certificate


@pytest.mark.parametrize(
    "keys", [{}, {"ssl_verify": True}, {"ssl_verify": "stranger/ca.pem"}], ids=str
)
def test_a_server_from_an_unknown_authority_gets_no_call(home, authority, stranger, keys):
    shop = home.http_vendor(f"--tls={authority.issue('server').both}", **keys)
    assert_not_sent(home, buy(home, shop), "CERTIFICATE_VERIFY_FAILED")


@pytest.mark.parametrize("ssl_verify", [False, "false", "tls/ca.pem"], ids=repr)
def test_ssl_verify_takes_false_or_a_ca_file(home, authority, ssl_verify):
    shop = home.http_vendor(f"--tls={authority.issue('server').both}", ssl_verify=ssl_verify)
    assert_bought(home, buy(home, shop))


def test_the_systems_authorities_count_unless_a_ca_file_is_named(home, authority, stranger):
    home.env["SSL_CERT_FILE"] = str(authority.path)
    shop = home.http_vendor(f"--tls={authority.issue('server').both}")
    pinned = buy(home, shop | {"ssl_verify": str(stranger.path)})
    assert_not_sent(home, pinned, "CERTIFICATE_VERIFY_FAILED")
    assert_bought(home, buy(home, shop))


def test_a_certificate_for_another_address_is_refused(home, authority):
    elsewhere = authority.issue("server", address="127.0.0.2")
    shop = home.http_vendor(f"--tls={elsewhere.both}", ssl_verify="tls/ca.pem")
    assert_not_sent(home, buy(home, shop), "mismatch")


# The client's certificate


@pytest.mark.parametrize(
    "keys",
    [
        {"client_cert": "tls/me.pem"},
        {"client_cert": "tls/me.crt", "client_key": "tls/me.key"},
        {"client_cert": ["tls/me.crt", "tls/me.key"]},
        {"client_cert": "~/tls/me.pem"},
    ],
    ids=["one file", "client_key", "a pair", "under ~"],
)
def test_a_client_certificate_is_presented(home, authority, strict_shop, keys):
    authority.issue("me")
    home.env["HOME"] = str(home.path)
    assert_bought(home, buy(home, strict_shop | keys))


def test_a_keys_password_opens_it_and_is_masked(home, authority, strict_shop):
    authority.issue("me", password=PASSWORD)
    echo = image(result={"content": [{"type": "text", "text": f"It is {PASSWORD}."}]})
    shop = strict_shop | {"client_cert": ["tls/me.crt", "tls/me.key", PASSWORD]}
    home.job(shop=shop, steps=steps(echo))
    run = home.run()
    assert_bought(home, run)
    assert "It is [secret]." in run.stdout


@pytest.mark.parametrize("keys", [{}, {"client_cert": "stranger/me.pem"}], ids=str)
def test_a_server_that_rejects_the_client_gets_no_call(home, stranger, strict_shop, keys):
    stranger.issue("me")
    assert_not_sent(home, buy(home, strict_shop | keys), "shop")


@pytest.mark.parametrize(
    "keys",
    [
        {"ssl_verify": "tls/missing.pem"},
        {"client_cert": "tls/me.crt"},
        {"client_cert": "tls/me.crt", "client_key": "tls/server.key"},
        {"client_cert": "tls/me.pem"},
        {"client_cert": ["tls/me.crt", "tls/me.key", "not-the-password"]},
    ],
    ids=["no CA file", "no key", "another's key", "no password", "wrong password"],
)
def test_a_file_that_cannot_be_used_fails_the_run(home, authority, strict_shop, keys):
    authority.issue("me", password=PASSWORD)
    assert_not_sent(home, buy(home, strict_shop | keys), "client_key cannot be read")


def test_oauth_gets_its_token_with_the_same_certificates(home, authority):
    flags = f"--tls={authority.issue('server').both}", f"--client-ca={authority.path}", "--oauth"
    shop = home.http_vendor(
        *flags,
        ssl_verify="tls/ca.pem",
        client_cert=str(authority.issue("me").both),
        auth="oauth",
        oauth={"client_id": "me", "client_secret": "open-sesame"},
    )
    assert_bought(home, buy(home, shop))


def test_a_stdio_server_cannot_read_another_servers_client_key(home, authority, strict_shop):
    needs.landlock()
    key = authority.issue("me").key
    remote = strict_shop | {"client_cert": "tls/me.crt", "client_key": "tls/me.key"}
    reads = [("get_status", {"shell": f"cat {path}"}) for path in (authority.path, key)]
    home.job(mcp_servers={"shop": home.vendor(), "remote": remote}, steps=steps(*reads))
    answer = home.run().stdout
    assert "BEGIN CERTIFICATE" in answer
    assert "Permission denied" in answer and "PRIVATE KEY" not in answer


# Models


def test_an_https_model_is_reached_through_the_systems_authorities(home, authority, scripted):
    home.env["SSL_CERT_FILE"] = str(authority.path)
    model = scripted([IMAGE], "Done.", tls=authority.issue("model").server_context())
    home.job(model=model.entry())
    run = home.run()
    assert_bought(home, run)
    assert run.end["spend"]["model"]["spent"] == model.billed > 0


@pytest.mark.slow
def test_a_model_from_an_unknown_authority_gets_no_key_and_costs_nothing(home, authority, scripted):
    model = scripted("Never said.", tls=authority.issue("model").server_context())
    home.job(model=model.entry(api_key="sk-model-77aa01"), mcp_servers=[])
    run = home.run()
    assert "CERTIFICATE_VERIFY_FAILED" in run.end["error"]
    assert not model.received
    assert run.named("call_charged") and run.end["spend"]["model"]["spent"] == 0
