"""Keeps secrets, and a terminal's control codes, out of text that is shown or stored."""

import json
import re
from typing import Any
from urllib.parse import quote, quote_plus, unquote

MASK = "[secret]"

_SECRET_NAME = re.compile(
    r"(key|token|secret|pass(word|wd|phrase)?|_pwd|auth(orization)?|credentials?|cookie|signature)"
    r"(?![a-z])",
    re.IGNORECASE,
)
_SHORTEST_SECRET = 6
_URL = re.compile(r"[\w+]+://(?:(?P<user>[^/@]*)@)?[^/?]*(?P<path>[^?]*)\??(?P<query>.*)", re.S)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Secrets:
    """The values that must not be written anywhere.

    Masking an ordinary word would garble what tools return, so a value counts only if its name
    says that it is a secret, or it has the shape of one.
    """

    def __init__(self) -> None:
        self._spellings: list[str] = []

    def add(self, secret: str) -> None:
        if len(secret) >= _SHORTEST_SECRET:
            forms = secret, quote(secret, safe=""), quote_plus(secret), json.dumps(secret)[1:-1]
            # Longest first, so that a secret inside another does not leave the rest showing.
            self._spellings = sorted({*self._spellings, *forms}, key=len, reverse=True)

    def consider(self, name: str, value: str, *, by_shape: bool = False) -> None:
        if url := _URL.fullmatch(value):
            self.add(unquote((url["user"] or "").rpartition(":")[2]))
            for segment in url["path"].split("/"):
                self.consider("", segment, by_shape=True)
            for key, _, item in (pair.partition("=") for pair in url["query"].split("&")):
                self.consider(key, unquote(item), by_shape=True)
        elif _SECRET_NAME.search(name):
            self.add(re.sub(r"(?i)^(bearer|basic|token)\s+", "", value))
        elif by_shape and re.fullmatch(r"(?![/~.])(?=.*\d)\S{8,}|[\w+=-]{16,}", value):
            self.add(value)

    def scrub(self, text: str) -> str:
        for spelling in self._spellings:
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


def printable(text: str) -> str:
    """The text with every control character but newline and tab spelt out."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))
