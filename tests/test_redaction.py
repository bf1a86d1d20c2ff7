"""Which values are masked. Every key here is made up."""

import base64
import json
import random
import string
import uuid
from urllib.parse import quote, quote_plus

import pytest

from cron_runner.redaction import MASK, Secrets

ALPHANUMERIC = string.ascii_letters + string.digits


def made_up(length, alphabet=ALPHANUMERIC):
    """Made at run time, so that no scanner takes this file for a leak."""
    return "".join(random.Random(length).choices(alphabet, k=length))


def known(value):
    secrets = Secrets()
    secrets.add_if_random("ANYTHING", value)
    return secrets


def passed(name, value):
    secrets = known(value)
    secrets.add_passed(name, value)
    return secrets


KEY = made_up(24)
KEYS = {
    "OpenAI": f"sk-proj-{made_up(156, ALPHANUMERIC + '-_')}",
    "Anthropic": f"sk-ant-api03-{made_up(93, ALPHANUMERIC + '-_')}AA",
    "OpenRouter": f"sk-or-v1-{made_up(64, '0123456789abcdef')}",
    "Google": f"AIza{made_up(35, ALPHANUMERIC + '-_')}",
    "GitHub": f"github_pat_{made_up(22)}_{made_up(59)}",
    "Slack": f"xoxb-{made_up(12, string.digits)}-{made_up(13, string.digits)}-{made_up(24)}",
    "Stripe": f"rk_live_{made_up(24)}",
    "Hugging Face": f"hf_{made_up(34, string.ascii_letters)}",
    "AWS key id": f"AKIA{made_up(16, string.ascii_uppercase + '234567')}",
    "AWS secret": f"/{made_up(17)}+{made_up(9)}/{made_up(11)}",
    "Azure": f".{made_up(2)}8Q~{made_up(34, ALPHANUMERIC + '-_.~')}",
    "Telegram": f"{made_up(10, string.digits)}:AA{made_up(33)}",
    "JWT": f"eyJ{made_up(33)}.eyJ{made_up(70)}.{made_up(43)}",
    "UUID": "5bf66975-d4c7-4bf5-bcc8-b8d8a82ea278",
    "hex": made_up(32, "0123456789abcdef"),
    "lower case": made_up(32, string.ascii_lowercase),
    "base64": f"{made_up(22)}==",
}


@pytest.mark.parametrize("kind", KEYS)
def test_a_random_key_is_masked_whatever_its_name(kind):
    assert known(KEYS[kind]).scrub(f"bad key '{KEYS[kind]}'.") == f"bad key '{MASK}'."


@pytest.mark.parametrize(
    "make",
    [
        lambda chance: chance.randbytes(16).hex(),
        lambda chance: str(uuid.UUID(bytes=chance.randbytes(16), version=4)),
        lambda chance: base64.b64encode(chance.randbytes(30)).decode(),
        lambda chance: base64.urlsafe_b64encode(chance.randbytes(24)).decode(),
        lambda chance: "".join(chance.choices(ALPHANUMERIC, k=20)),
    ],
    ids=["hex", "uuid", "base64", "base64url", "alphanumeric"],
)
def test_no_key_of_a_common_form_is_missed(make):
    chance = random.Random(0)
    keys = [make(chance) for _ in range(1000)]
    assert [key for key in keys if known(key).scrub(key) != MASK] == []


@pytest.mark.parametrize(
    "value",
    [
        f"Bearer {KEY}",
        f"https://hooks.example.com/services/T01/B02/{KEY}",
        f"https://example.com/mcp?profile={KEY}&lang=en",
        f"https://{KEY}@example.com/repo.git",
        f"pover://{KEY}/phone",
        f"Endpoint=example.com;Shared={KEY};Port=1",
        json.dumps({"accounts": [{"value": KEY}]}),
        f"serve --with {KEY} --quiet",
        f"-----BEGIN KEY-----\n{KEY}\n-----END KEY-----",
    ],
)
def test_a_random_part_of_a_value_is_masked_alone(value):
    assert known(value).scrub(f"got {KEY} from example.com") == f"got {MASK} from example.com"


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("DB_PASSWORD", "correct horse", "correct horse"),
        ("DB_PASSWORD", "/open/sesame", "/open/sesame"),
        ("PGPASSWORD", "swordfish", "swordfish"),
        ("MYSQL_PWD", "hunter22", "hunter22"),
        ("GITHUB_PAT", "hunter22", "hunter22"),
        ("VENDOR_KEY", "sk-12345", "sk-12345"),
        ("apiKey", "letters", "letters"),
        ("--access-token", "20270101", "20270101"),
        ("Authorization", "Bearer abcdefgh", "abcdefgh"),
        ("Cookie", "sid=hunter22", "sid=hunter22"),
        ("--header", "Authorization: Bearer hunter22", "hunter22"),
        ("--header", "X-Api-Key:hunter22", "hunter22"),
        ("HEADERS", '{"Authorization": "Bearer hunter22", "Version": "2022-06-28"}', "hunter22"),
        ("CONFIG", json.dumps({"db": json.dumps({"password": 12345678})}), "12345678"),
        ("CONFIG", '{"stores": ["redis://:hunter22@cache:6379/0"]}', "hunter22"),
        ("DB", "postgresql://me:p%40ssword@host/db", "p@ssword"),
        ("DB", "mongodb+srv://me:p@ssword@host/db?w=majority", "p@ssword"),
        ("DB", "host=db user=me password='open sesame' port=1", "open sesame"),
        ("DB", "Server=db;User Id=me;Password=open sesame;Encrypt=true", "open sesame"),
        ("DB", "Driver={SQL Server};Uid=me;Pwd={open;sesame}", "open;sesame"),
        ("DB", "jdbc:sqlserver://db:1433;user=me;password=p@ssword", "p@ssword"),
        ("DB", "me:hunter22@tcp(db:3306)/shop", "hunter22"),
        ("url", "https://host/ping?apiKey=letters", "letters"),
        ("url", "https://host?from=me@example.com&token=hunter22", "hunter22"),
    ],
)
def test_a_credential_is_masked_only_where_the_job_passes_it(name, value, secret):
    assert passed(name, value).scrub(f"<{secret}>") == f"<{MASK}>"
    assert known(value).scrub(secret) == secret


ORDINARY = [
    ("AWS_REGION", "us-east-1"),
    ("ZONE", "northamerica-northeast1-b"),
    ("SECRET_REGION", "ap-southeast-2"),
    ("SINCE", "2027-01-01"),
    ("SINCE", "2027-01-01T09:30:00.000Z"),
    ("TZ", "America/Argentina/Buenos_Aires"),
    ("JIRA_PROJECT_KEY", "MARKETING"),
    ("JIRA_ISSUE_KEY", "OPS-1234"),
    ("PRIMARY_KEY", "customer_account_number"),
    ("DATE_KEY", "2027-01-01"),
    ("KEY_PREFIX", "reports/2027"),
    ("KEYWORDS", "solar,batteries"),
    ("CHANNEL", "C024BE91L"),
    ("ACCOUNT", "123456789012"),
    ("MODEL", "claude-sonnet-4-5-20250929"),
    ("MODEL", "gpt-4o-mini-2024-07-18"),
    ("MODEL", "Qwen/Qwen3-Coder-480B-A35B-Instruct-FP8"),
    ("MODEL", "qwen3:30b-a3b-q4_K_M"),
    ("MODEL", "us.anthropic.claude-3-5-haiku-20241022-v1:0"),
    ("TOKENIZER", "cl100k_base"),
    ("MAX_TOKENS", "100000"),
    ("TOKEN_LIMIT", "100000"),
    ("PWD", "/home/me/2027"),
    ("CACHE", "/var/cache/5bf66975-d4c7-4bf5-bcc8-b8d8a82ea278"),
    ("REPORT", "reports/2027/Q1/salesByRegion_v2.csv"),
    ("TOKEN_FILE", "token.json"),
    ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/google/account.json"),
    ("SSH_KEY", "~/.ssh/id_ed25519"),
    ("VERSION", "1.2.3-beta.4+build.20270101"),
    ("PLATFORM", "cp311-manylinux2014_x86_64"),
    ("IMAGE", "python:3.12.4-slim-bookworm"),
    ("EMAIL", "firstname.lastname1984@example.com"),
    ("AUTH_EMAIL", "ops@example.com"),
    ("AUTH_USERNAME", "reporter"),
    ("AUTH_PROVIDER", "google"),
    ("OAUTH_SCOPES", "read:issues"),
    ("AUTH0_DOMAIN", "example.eu.auth0.com"),
    ("AUTH_HOST", "login.example.com"),
    ("HOST", "ec2-203-0-113-25.eu-west-1.compute.amazonaws.com"),
    ("HOST", "k8s-db01a.eu1.example.com"),
    ("BUCKET", "arn:aws:s3:::acme-reports-2027"),
    ("CLASS", "AbstractSingletonProxyFactoryBean"),
    ("TOPIC", "The price of batteries: 2027 and after"),
    ("--no-auth", "localhost"),
    ("TOKEN_URL", "https://example.com/oauth2/token"),
    ("URL", "https://example.com/blog/2027/01/10-ways-to-save?lang=english&page=2"),
    ("URL", "https://example.com/acct12345678/v1?api-version=2025-04-01-preview"),
    ("URL", "https://example.com/watch?v=dQw4w9WgXcQ"),
    ("DB", "postgresql://reporter@db.example.com:5432/warehouse?sslmode=require"),
    ("CONFIG", '{"region": "us-east-1", "projectKey": "MARKETING", "tokenType": "bearer"}'),
]


@pytest.mark.parametrize(("name", "value"), ORDINARY)
def test_an_ordinary_value_is_left_alone(name, value):
    secrets = passed(name, value)
    assert (secrets.scrub(value), secrets.names) == (value, set())


def test_a_short_random_value_is_a_credential_in_the_query_of_an_endpoint():
    url = (
        "https://example.com/v1alpha1/mcp?k=q7Zp31xxLm&api-version=2025-04-01-preview&tools=s3,ec2"
    )
    secrets = Secrets()
    secrets.add_endpoint("url", url)
    assert secrets.scrub(url) == url.replace("q7Zp31xxLm", MASK)


@pytest.mark.parametrize(
    "spell",
    [
        quote,
        quote_plus,
        lambda text: quote(text, safe=""),
        lambda text: json.dumps(text)[1:-1],
        lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
        lambda text: json.dumps(text)[1:-1].replace("/", r"\/"),
    ],
)
def test_a_secret_is_masked_however_it_is_escaped(spell):
    secret = 'sésame "4/9"+'
    assert passed("PASSWORD", secret).scrub(spell(secret)) == MASK


@pytest.mark.parametrize(
    ("secret", "text", "masked"),
    [
        ("postgres", "postgresql://me:postgres@db", "postgresql://me:[secret]@db"),
        ("postgres", r"is\npostgres, or %3Dpostgres", r"is\n[secret], or %3D[secret]"),
        (
            "123456",
            "pin123456, %20123456, order 91234567",
            "pin[secret], %20[secret], order 91234567",
        ),
    ],
)
def test_a_word_or_number_is_not_masked_inside_a_longer_one(secret, text, masked):
    assert passed("PASSWORD", secret).scrub(text) == masked


def test_a_secret_that_holds_another_is_masked_whole():
    secrets = passed("TOKEN", "hunter22")
    secrets.add_passed("PASSWORD", "hunter22-and-more")
    assert secrets.scrub("hunter22-and-more") == MASK


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_a_text_file_is_masked_and_a_binary_one_is_kept(encoding):
    content = f"café,{KEY}\r\n".encode(encoding)
    assert known(KEY).scrub_file(content) == f"café,{MASK}\r\n".encode(encoding)
    assert known(KEY).scrub_file(b"\0" + content) == b"\0" + content
