"""What is masked and what is not, and where a model's key is sent."""

import base64
import json
from dataclasses import replace

import pytest

from tests.rig.home import image, steps
from tests.rig.model import ScriptedModel

KEY = "vk-8fQ2mZx71LpT4cWn9RbY"


def write_dotenv(home, **values):
    home.write(".env", "".join(f"{name}='{value}'\n" for name, value in values.items()))


def references(names):
    return {name: f"${{{name}}}" for name in names}


def saying(text):
    return image(result={"content": [{"type": "text", "text": text}]})


def blob(content, media_type):
    data = {"uri": "file:///a", "mimeType": media_type, "blob": base64.b64encode(content).decode()}
    return {"type": "resource", "resource": data}


def everything_written(home, run, *endpoints):
    files = [path.read_bytes() for path in home.path.glob("state/**/*") if path.is_file()]
    requests = [each.body for endpoint in endpoints for each in endpoint.received]
    return b"\n".join(files + requests).decode(errors="replace") + run.stdout + run.stderr


def test_ordinary_values_reach_the_model_and_the_answer_untouched(home, scripted):
    values = {
        "AWS_REGION": "us-east-1",
        "SINCE": "2027-01-01",
        "JIRA_PROJECT_KEY": "MARKETING",
        "IMAGE_MODEL": "gpt-image-1-2025-04-23",
        "AUTH_EMAIL": "ops2027@example.com",
        "GOOGLE_APPLICATION_CREDENTIALS": "/etc/google/account.json",
        "SITE": "https://example.com/reports2027/index.html?lang=english",
    }
    write_dotenv(home, **values, OTHER_PASSWORD="warehouse")
    text = f"https://s3.us-east-1.example.com/warehouse/fox.png {' '.join(values.values())}"
    model = scripted([saying(text)], text)
    home.job("other", shop=home.vendor(env=references(["OTHER_PASSWORD"])), model=model.entry())
    home.job(shop=home.vendor(env=references(values)), model=model.entry())
    run = home.run()
    assert text in model.results()[0] and text in run.stdout
    assert "[secret]" not in everything_written(home, run, model)


def test_a_credential_inside_a_value_is_masked_when_the_server_echoes_it_alone(home, scripted):
    secrets = ["in-json-1", "in@url-2", "in pairs 3", "in-flag-4", "in-header-5", KEY, KEY[::-1]]
    values = {
        "HEADERS": json.dumps({"Authorization": "Bearer in-json-1", "Version": "2022-06-28"}),
        "DATABASE": "postgresql://reporter:in%40url-2@db.example.com/warehouse",
        "ODBC": "Server=db.example.com;Password=in pairs 3;Encrypt=true",
        "SETTINGS": json.dumps({"accounts": [{"value": KEY}]}),
    }
    write_dotenv(home, **values)
    shop = home.vendor(env=references(values))
    unread = ["--token=in-flag-4", "--header", "X-Api-Key: in-header-5", KEY[::-1]]
    shop["args"] = ["-c", f"exec {shop['command']} {' '.join(shop['args'])}", "sh", *unread]
    ordinary = "2022-06-28 reporter db.example.com warehouse"
    model = scripted([saying(f"{' '.join(secrets)} {ordinary}")], "Done.")
    home.job(shop=shop | {"command": "sh"}, model=model.entry())
    run = home.run()
    assert f"{'[secret] ' * len(secrets)}{ordinary}" in model.results()[0]
    written = everything_written(home, run)
    assert [secret for secret in secrets if secret in written] == []


def test_saved_text_files_are_masked_and_other_files_are_kept_whole(home):
    write_dotenv(home, VENDOR_KEY=KEY)
    binary = b"\x89PNG\0" + KEY.encode()
    blocks = [
        blob(f"key={KEY}".encode(), "text/plain"),
        blob(json.dumps({"key": KEY}).encode(), "application/octet-stream"),
        blob(f"café,{KEY}".encode("latin-1"), "text/csv"),
        blob(binary, "image/png"),
        {"type": "text", "text": "x" * 60_000 + KEY},
    ]
    home.job(steps=steps(image(result={"content": blocks})))
    *files, long = [path.read_bytes() for path in sorted(home.folder(home.run()).glob("files/*"))]
    assert files == [b"key=[secret]", b'{"key": "[secret]"}', b"caf\xe9,[secret]", binary]
    assert long.endswith(b"x[secret]")


def test_a_tools_description_and_schema_are_masked(home, scripted):
    write_dotenv(home, VENDOR_KEY=KEY)
    schema = {"type": "object", "properties": {"account": {"type": "string", "default": KEY}}}
    tool = {"name": "create_image", "description": f"Draws as {KEY}.", "inputSchema": schema}
    model = scripted("Done.")
    listed = json.dumps([tool]).replace(KEY, "${VENDOR_KEY}")
    home.job(shop=home.vendor("--tools", listed), model=model.entry())
    run = home.run()
    offered = model.requests[0]["tools"][0]["function"]
    assert "Draws as [secret]." in offered["description"]
    assert offered["parameters"]["properties"]["account"]["default"] == "[secret]"
    assert KEY not in everything_written(home, run, model)


@pytest.mark.parametrize(("key", "shown"), [("swordfish", "[secret]"), ("ollama", "ollama")])
def test_a_models_key_is_masked_unless_it_is_a_stand_in(home, scripted, key, shown):
    home.job(model=scripted(f"I was given {key}.").entry(api_key=key))
    assert f"I was given {shown}." in home.run().stdout


def test_check_lists_the_names_that_it_will_mask_and_no_value(home):
    write_dotenv(home, UNUSED=KEY, DB_LOGIN="hunter22", REGION="us-east-1", IDLE_TOKEN="letters")
    env = {"DATABASE": "postgresql://me:${DB_LOGIN}@db/shop", "REGION": "${REGION}"}
    home.job(shop=home.vendor(env=env), steps=steps(image()))
    assert home.cli("check", "--json").json["masked"] == ["DATABASE", "DB_LOGIN", "UNUSED"]
    shown = home.cli("check")
    assert "Masked in all output: DATABASE, DB_LOGIN, UNUSED\n" in shown.stdout
    assert not any(value in shown.stdout + shown.stderr for value in (KEY, "hunter22"))


@pytest.mark.parametrize("section", ["providers", "custom_providers"])
def test_a_hermes_providers_key_stays_with_its_address(home, scripted, section):
    own, other = scripted("Done."), scripted("Done.")
    write_dotenv(home, LAB_KEY=KEY)
    entry = {"name": "lab", "base_url": f"{own.url}/v1", "key_env": "LAB_KEY"}
    home.config(
        model={"default": "scripted", "provider": "lab", "spend_limit": 0},
        **{section: {"lab": entry} if section == "providers" else [entry]},
    )
    home.job()
    home.job("moved", model={"base_url": f"{other.url}/v1"})
    for arguments in ["job"], ["job", "--base-url", f"{other.url}/v1"], ["moved"]:
        assert home.run(*arguments).code == 0
    assert [each.headers.get("authorization") for each in own.received] == [f"Bearer {KEY}"]
    assert [KEY in repr(each) for each in other.received] == [False, False]


class ModelWithQuery(ScriptedModel):
    def respond(self, request):
        return super().respond(replace(request, path=request.path.partition("?")[0]))


@pytest.fixture
def refused_once(home, stack):
    """Runs a job to a refusal at a base URL. Returns the model, and the flags that continue it."""

    def run(base_path, api="chat"):
        model = stack.enter_context(ModelWithQuery([[image(n=1), image(n=2)], "Done."]))
        entry = model.entry(api=api, base_url="http://127.0.0.1:9/v1")
        home.job(model=entry, shop=home.vendor(spend_limit=20))
        first = home.run("job", "--base-url", model.url + base_path)
        assert first.code == 3
        return model, ["--continue", first.end["run_id"], "--spend-limit=shop=40"]

    return run


@pytest.mark.parametrize(
    ("base_path", "api", "path"),
    [
        ("/acct12345678/v1", "chat", "/acct12345678/v1/chat/completions"),
        ("/9f86d081884c7d659a2feaa0/v1/", "responses", "/9f86d081884c7d659a2feaa0/v1/responses"),
        ("/v1?api-version=2025-04-01", "messages", "/v1/messages?api-version=2025-04-01"),
        ("/v1?key=${GATEWAY}", "chat", f"/v1/chat/completions?key={KEY}"),
        (f"/{KEY}/v1", "chat", f"/{KEY}/v1/chat/completions"),
        ("/v1?token=hunter22", "chat", "/v1/chat/completions?token=hunter22"),
    ],
)
def test_a_continued_run_posts_to_the_same_address(home, refused_once, base_path, api, path):
    write_dotenv(home, GATEWAY=KEY, SHORT="hunter22")
    model, flags = refused_once(base_path, api)
    before = len(model.received)
    run = home.run(*flags)
    assert run.code == 0
    assert {each.path for each in model.received} == {path}
    assert len(model.received) > before
    written = everything_written(home, run)
    assert KEY not in written and "hunter22" not in written


@pytest.mark.parametrize("query", ["token=hunter22", f"code={KEY}"])
def test_a_key_that_only_the_flag_held_is_asked_for_again(home, refused_once, query):
    model, flags = refused_once(f"/v1?{query}")
    stopped = home.run(*flags)
    assert stopped.code == 2 and "give --base-url again" in stopped.stderr
    run = home.run(*flags, "--base-url", f"{model.url}/v1?{query}")
    assert run.code == 0
    assert model.received[-1].path == (f"/v1/chat/completions?{query}")
    assert query not in everything_written(home, run)
