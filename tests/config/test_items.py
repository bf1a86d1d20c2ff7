"""Item files as people save them."""

import pytest

from cron_runner.config.errors import ConfigError
from cron_runner.config.home import Home
from cron_runner.config.items import listed_items
from cron_runner.redaction import Secrets


def read(home, name, content, **keys):
    (home.path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    home.job(for_each={"file": name, **keys})
    return listed_items(Home(home.path).job("job"), home.path)


def keys_of(items):
    return [item.key for item in items]


CLEAN = 'name,note\nMüller,"a, b"\nacme,\n'


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-16"),
        "\n,\nname;note\nMüller;a, b\n;\nacme;\n\n".replace(",\n", "\n", 1),
        "sep=;\nname;note\nMüller;a, b\nacme\n",
        "name\tnote\t\nMüller\ta, b\t\nacme\t\t\n",
        ' Name , NOTE\nMu\u0308ller , "a,\u00a0b"\nacme,\n',
        'note,name,added\n"a, b",Müller,\n,acme,\n',
    ],
)
def test_a_spreadsheets_rows_are_the_same_items_however_it_is_saved(home, content):
    assert keys_of(read(home, "a.csv", content)) == keys_of(read(home, "b.csv", CLEAN))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeff007\r\n\r\n  #no comment \r\n007\r\n1.50"),
        ("a.csv", "code\n007\n#no comment\n1.50\n"),
        ("a.json", '["007", "#no comment", null, 1.50]'),
        ("a.JSONL", '"007"\n\n{"code": "#no comment"}\n1.50\n'),
        ("a.yml", "- 007\n- '#no comment'\n-\n- 1.50\n"),
    ],
)
def test_every_format_gives_the_same_items(home, name, content):
    items = read(home, name, content)
    assert [item.label for item in items] == ["007", "#no comment", "1.50"]
    assert keys_of(items) == keys_of(read(home, "b.txt", "007\n#no comment\n1.50"))


def test_a_row_with_an_id_or_a_key_stays_the_same_item_when_it_is_edited(home):
    assert keys_of(read(home, "a.csv", "ID,n\n1,a")) == keys_of(read(home, "b.csv", "n,id\nb,1.0"))
    first, second = (read(home, "a.csv", f"x,y,n\n1,2,{n}", key=["x", "y"]) for n in "ab")
    assert keys_of(first) == keys_of(second)
    assert keys_of(read(home, "a.csv", "x,n\n1,a")) != keys_of(read(home, "a.csv", "x,n\n1,b"))


def test_a_name_holds_no_secret_and_still_tells_items_apart(home):
    secrets = Secrets()
    secrets.add("one", "first-secret"), secrets.add("two", "second-secret")
    names = [each.name(secrets) for each in read(home, "a.txt", "first-secret\nsecond-secret")]
    assert len(set(names)) == 2 and "-secret" not in str(names)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", "a,b\n1,2\n1,2,3\n", "a.csv:3: has a value under no column"),
        ("a.csv", 'a,b\n1,"2\n3,4\n', "a.csv:2: is not CSV"),
        ("a.csv", "a,A\n1,2\n", "a.csv:1: names the column 'a' twice"),
        ("a.csv", "id,n,m\n1,2,x\nTotal,2,\n", "a.csv:3: looks like a sum"),
        ("a.txt", "```\na\n```", "Markdown fence"),
        ("a.csv", "a,b;c\n", "may be split at"),
        ("a.csv", "id,n\n1,a\n1,b\n", "a.csv:3: '1' also names an earlier row"),
        ("a.csv", "id,n\n,a\n", "a.csv:2: its `id` is empty"),
        ("a.csv", "a\nMüller\n".encode("cp1252"), "a.csv:2: is not UTF-8"),
        ("a.xlsx", b"PK", "save it as CSV"),
        ("a.json", '{"items": []}', "holds no list"),
        ("a.json", '[\n"a",\n"b",]', "a.json:3: is not JSON"),
        ("a.json", "[" * 100_000, "too large"),
        ("a.json", '["\\ud83d"]', "item 1"),
        ("a.jsonl", '"a"\nb\n', "a.jsonl:2: is not JSON"),
        ("a.yaml", "a\nb\n", "holds no list"),
        ("a.txt", "a\n" + "b" * 100_001, "a.txt:2: is over 100,000 bytes"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_file_that_cannot_be_read_gets_its_line_and_cause(home, name, content, expected):
    with pytest.raises(ConfigError) as raised:
        read(home, name, content)
    assert expected in str(raised.value)
