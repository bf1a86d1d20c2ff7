"""Keeps secrets, and a terminal's control codes, out of text that is shown or stored.

A value is a secret if it is too long and random to occur by chance, or if the job passes it as a
credential. Both rules also apply to each part of a JSON value, a URL or a connection string.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, quote, quote_plus, unquote

MASK = "[secret]"

_SHORTEST_CREDENTIAL = 6
_SHORTEST_RANDOM = 16
_SHORTEST_RANDOM_IN_QUERY = 8

# These read a name as lower-case words.
_PASSWORD = re.compile(r"(password|passwd|passphrase|\bpass)\b")
_CREDENTIAL = re.compile(
    r"(token|secret|\bpwd|\bpat|credentials?|cookie|signature|auth(orization)?( header| code)?$"
    r"|(api|access|private|secret|license|account|auth) ?key)\b"
)
_ABOUT_A_CREDENTIAL = re.compile(
    r"^(no|skip|max) |\b(url|uri|host|endpoint|region|file|path|dir|prefix|name|id|user|username"
    r"|email|type|mode|method|scopes?|limit|ttl|version)$"
)
_KEY_OF_A_RECORD = re.compile(r"(project|issue|space|sort|partition|cache|object|s3|public) ?key$")

_URL = re.compile(r"(?P<scheme>[\w+:]+)://(?:(?P<user>[^/]*)@)?(?P<host>[^/?;]*)(?P<rest>.*)", re.S)
_LOGIN = re.compile(r"[\w.-]+:(?P<password>\S+)@\w+\(")  # Go's user:password@tcp(host)
_PAIR = re.compile(
    r"""(?<![\w.-])([\w.-]+)(?:=|: ?(?!//))("[^"]*"|'[^']*'|(?:Bearer |Basic )?[^;&\s]+)"""
)
_SEMICOLON_PAIR = re.compile(r"(?:^|;)([\w ]+)=(\{[^}]*\}|[^;]+)")
_PATH = re.compile(r"(~|\.\.?|/[A-Za-z][a-z]+)/")
_PLAIN = re.compile(r"[A-Za-z]{1,15}(_[A-Za-z]{1,15})*|\d{4}-\d\d-\d\d")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
_CHANGE_OF_KIND = re.compile(r"[A-Za-z](?=\d)|\d(?=[A-Za-z])|[a-z](?=[A-Z])")
_WORDS = re.compile(r"[A-Z]?[a-z]{2,20}([A-Z][a-z]{1,20})*+\d*")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Secrets:
    """The values that must not be written anywhere."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._known: set[tuple[str, str]] = set()
        self._spellings: list[str] = []

    @property
    def names(self) -> set[str]:
        """The variables and settings that hold a secret."""
        return self._names | {name for name, text in self._known if self.scrub(text) != text}

    def add_if_random(self, name: str, value: Any) -> None:
        """Add the random-looking parts of a value that is merely known, such as a `.env` line."""
        if isinstance(value, str):
            self._known.add((name, value))
        for _, part in _parts(name, value):
            if _is_random(part, _SHORTEST_RANDOM):
                self.add(name, part)

    def add_passed(self, name: str, value: Any) -> None:
        """Add the credentials in a value that the job passes on, such as a header."""
        for label, part in _parts(name, value):
            if _is_credential(label, part):
                self.add(name, part)

    def add_endpoint(self, name: str, url: str) -> None:
        """Add the secrets in a URL that the job uses, whose query may hold a key by any name."""
        self.add_passed(name, url)
        for _, value in parse_qsl(url.partition("?")[2]):
            if _is_random(value, _SHORTEST_RANDOM_IN_QUERY):
                self.add(name, value)

    def add(self, name: str, secret: str) -> None:
        if len(secret) >= _SHORTEST_CREDENTIAL:
            self._names.add(name)
            in_url = quote(secret), quote(secret, safe=""), quote_plus(secret)
            in_json = json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]
            forms = secret, *in_url, *in_json, in_json[0].replace("/", r"\/")
            # Longest first, so that a secret inside another does not leave the rest showing.
            self._spellings = sorted({*self._spellings, *forms}, key=len, reverse=True)

    def scrub(self, text: str) -> str:
        for spelling in self._spellings:
            if spelling not in text:
                continue
            # A word or a number may occur by chance inside a longer one.
            if spelling.isalpha():
                text = re.sub(rf"(?:(?<![a-z])|(?<=\\[nt])){spelling}(?![a-z])", MASK, text)
            elif spelling.isdigit():
                text = re.sub(rf"(?:(?<!\d)|(?<=%\d\d)){spelling}(?!\d)", MASK, text)
            else:
                text = text.replace(spelling, MASK)
        return text

    def scrub_json(self, value: Any) -> Any:
        if not self._spellings:
            return value
        if isinstance(value, dict):
            return {key: self.scrub_json(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.scrub_json(item) for item in value]
        return self.scrub(value) if isinstance(value, str) else value

    def scrub_file(self, content: bytes) -> bytes:
        """Mask a text file. Any other would be corrupted, and is left alone."""
        if not self._spellings or b"\0" in content:
            return content
        return self.scrub(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def printable(text: str) -> str:
    """Escape every control character but newline and tab."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def _parts(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """Yield the smallest parts of a value, each with the name that it goes by."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = json.loads(value, parse_int=str)
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _parts(key, item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _parts(name, item)
    elif isinstance(value, str) and (url := _URL.fullmatch(value)):
        yield from _url_parts(url)
    elif isinstance(value, str):
        yield from _text_parts(name, value.strip())


def _text_parts(name: str, text: str) -> Iterator[tuple[str, str]]:
    yield name, re.sub(r"(?i)^(bearer|basic|token)\s+", "", text)
    yield from (("", word.strip(".,\"'")) for word in text.split() if "://" not in word)
    for key, item in _PAIR.findall(text):
        yield key, re.sub(r"^(Bearer|Basic) ", "", item.strip("\"'"))
    if ";" in text:
        yield from ((key, item.strip(" {}\"'")) for key, item in _SEMICOLON_PAIR.findall(text))
    if login := _LOGIN.match(text):
        yield "password", login["password"]


def _url_parts(url: re.Match[str]) -> Iterator[tuple[str, str]]:
    user, _, password = (url["user"] or "").partition(":")
    yield from [("", user), ("password", password), ("password", unquote(password))]
    if not url["scheme"].startswith("http") and "." not in url["host"]:
        yield "", url["host"]  # where a notice service's URL has its token
    yield from (("", unquote(each)) for each in re.split("[?;]", url["rest"])[0].split("/"))
    query = "".join(re.split("[?;]", url[0], maxsplit=1)[1:])  # an @ in it can pass for the user's
    yield from ((key, unquote(item)) for key, item in _PAIR.findall(query))


def _is_credential(name: str, value: str) -> bool:
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).lower().strip()
    if _ABOUT_A_CREDENTIAL.search(words):
        return False
    if _PASSWORD.search(words):
        return True
    if _PATH.match(value) or (words == "pwd" and value.startswith("/")):
        return False
    if _CREDENTIAL.search(words):
        return True
    # A bare KEY often names a record, so its value must be no plain word or date either.
    is_key = re.search(r"key\b", words) and not _KEY_OF_A_RECORD.search(words)
    return bool(is_key) and not _PLAIN.fullmatch(value)


def _is_random(value: str, shortest: int) -> bool:
    """Whether a value looks random, judged by its runs of letters and digits that are no words."""
    if len(value) < shortest or _PATH.match(value) or re.search(r"\s|;", value):
        return False
    runs = [run for run in re.findall(r"[A-Za-z0-9]+", value) if not _is_words(run)]
    longest = max(map(len, runs), default=0)
    changes = sum(len(_CHANGE_OF_KIND.findall(run)) for run in runs)
    is_mixed = longest >= 8 and changes >= max(4, len(value) / 6)
    return is_mixed or longest >= 20 or bool(_UUID.fullmatch(value))


def _is_words(run: str) -> bool:
    """Whether letters read as a word, or as wordsInCamelCase."""
    return bool(_WORDS.fullmatch(run)) and len(_CHANGE_OF_KIND.findall(run)) <= len(run) / 4
