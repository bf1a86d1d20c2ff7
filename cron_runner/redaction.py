"""Keeps secrets, and a terminal's control codes, out of text that is shown or stored.

A value is a secret if it is too long and random to occur by chance, or if the job passes it as a
credential. Both rules also apply to each part of a JSON value, a URL or a connection string.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote, quote_plus, unquote

MASK = "[secret]"

_SHORTEST_CREDENTIAL = 6
_SHORTEST_RANDOM = 16

_CREDENTIAL = re.compile(
    r"(token|secret|password|passwd|passphrase|\bpass|\bpwd|auth(orization)?|credentials?|cookie"
    r"|signature|(api|access|private|secret|license|account) ?key)\b"
)
_ABOUT_A_CREDENTIAL = re.compile(r"\b(url|uri|file|path|dir|name|id|type|mode|method|user)$")
_KEY_OF_A_RECORD = re.compile(r"(project|issue|space|sort|partition|cache|object|s3|public) ?key$")

_URL = re.compile(r"(?P<scheme>[\w+:]+)://(?:(?P<user>[^/]*)@)?(?P<host>[^/?;]*)(?P<rest>.*)", re.S)
_PAIR = re.compile(r"""(?<![\w.-])([\w.-]+)(?:=|: )("[^"]*"|'[^']*'|(?:Bearer |Basic )?[^;&\s]+)""")
_CHANGE_OF_KIND = re.compile(r"[A-Za-z](?=\d)|\d(?=[A-Za-z])|[a-z](?=[A-Z])")
_WORDS = re.compile(r"[A-Z]?[a-z]{2,20}([A-Z][a-z]{1,20})*+\d*")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Secrets:
    """The values that must not be written anywhere."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        """Of the variables and settings that hold them."""
        self._spellings: list[str] = []

    def add_if_random(self, name: str, value: Any) -> None:
        """Take in a value that is merely known, such as a line of `.env`."""
        for _, part in _parts(name, value):
            if _is_random(part):
                self.add(name, part)

    def add_passed(self, name: str, value: Any) -> None:
        """Take in the credentials in what the job passes on, such as a header."""
        for label, part in _parts(name, value):
            if _is_credential(label, part):
                self.add(name, part)

    def add(self, name: str, secret: str) -> None:
        if len(secret) >= _SHORTEST_CREDENTIAL:
            self.names.add(name)
            forms = secret, quote(secret, safe=""), quote_plus(secret), json.dumps(secret)[1:-1]
            # Longest first, so that a secret inside another does not leave the rest showing.
            self._spellings = sorted({*self._spellings, *forms}, key=len, reverse=True)

    def scrub(self, text: str) -> str:
        for spelling in self._spellings:
            if spelling.isalpha() and spelling in text:  # as a word, and not inside a longer one
                text = re.sub(rf"(?:(?<![a-z])|(?<=\\[nt])){spelling}(?![a-z])", MASK, text)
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
        with suppress(UnicodeError):
            return self.scrub(content.decode()).encode() if self._spellings else content
        return content


def printable(text: str) -> str:
    """The text with every control character but newline and tab spelt out."""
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
        yield name, re.sub(r"(?i)^(bearer|basic|token)\s+", "", value.strip())
        for key, item in _PAIR.findall(value):
            yield key, re.sub(r"^(Bearer|Basic) ", "", item.strip("\"'"))


def _url_parts(url: re.Match[str]) -> Iterator[tuple[str, str]]:
    user, _, password = (url["user"] or "").partition(":")
    yield from [("", user), ("password", password), ("password", unquote(password))]
    if not url["scheme"].startswith("http") and "." not in url["host"]:
        yield "", url["host"]  # where a notice service's URL has its token
    yield from (("", unquote(each)) for each in re.split("[?;]", url["rest"])[0].split("/"))
    yield from ((key, unquote(item)) for key, item in _PAIR.findall(url["rest"]))


def _is_credential(name: str, value: str) -> bool:
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).lower().strip()
    if _ABOUT_A_CREDENTIAL.search(words) or (words == "pwd" and value.startswith("/")):
        return False
    if _CREDENTIAL.search(words):
        return True
    # A bare KEY is as often a record's as a lock's, so its value must be no plain word either.
    is_key = re.search(r"key\b", words) and not _KEY_OF_A_RECORD.search(words)
    return bool(is_key) and not re.fullmatch(r"[A-Za-z_]{1,15}", value)


def _is_random(value: str) -> bool:
    if len(value) < _SHORTEST_RANDOM or re.search(r"^[/~.]|\s|;", value):
        return False
    runs = [run for run in re.findall(r"[A-Za-z0-9]+", value) if not _is_words(run)]
    changes = sum(len(_CHANGE_OF_KIND.findall(run)) for run in runs)
    return changes >= max(4, len(value) / 6) or any(len(run) >= 20 for run in runs)


def _is_words(run: str) -> bool:
    """Whether letters read as a word, or as wordsInCamelCase."""
    return bool(_WORDS.fullmatch(run)) and len(_CHANGE_OF_KIND.findall(run)) <= len(run) / 4
