import pytest

from cron_runner.redaction import Secrets


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("DB_PASSWORD", "correct horse", "correct horse"),
        ("Authorization", "Bearer abcdefgh", "abcdefgh"),
        ("ANYTHING", "xoxb-12345", "xoxb-12345"),
        ("URL", "postgresql://me:p%40ssword@host/db", "p@ssword"),
        ("URL", "https://host/ping/5bf66975-d4c7-4bf5?apiKey=letters", "5bf66975-d4c7-4bf5"),
        ("URL", "https://host/ping?apiKey=letters", "letters"),
        ("TOPIC", "batteries", None),
        ("MAX_TOKENS", "100000", None),
        ("PWD", "/home/me/2027", None),
        ("URL", "https://example.com/pricing?lang=english", None),
    ],
)
def test_secrets_are_masked_and_ordinary_values_are_not(name, value, secret):
    secrets = Secrets()
    secrets.consider(name, value, by_shape=True)
    assert secrets.scrub(secret or value) == ("[secret]" if secret else value)
