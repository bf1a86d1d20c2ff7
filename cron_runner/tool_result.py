"""What a call came to, and that as text for a model, with its files put on disk."""

import base64
import binascii
import mimetypes
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import msgspec
from mcp import types

from cron_runner.redaction import Secrets
from cron_runner.spend.prices import amount_at

MOST_BYTES = 32 * 2**20
TOO_LARGE = f"it sent a message of over {MOST_BYTES // 2**20} MiB"
MOST_SHOWN = 50_000

Outcome = Literal["ok", "error", "unknown"]
SaveFile = Callable[[bytes, str], Path]
"""Takes the content and a suffix."""


@dataclass(frozen=True)
class Answer:
    outcome: Outcome
    blocks: Sequence[types.ContentBlock] = ()
    structured: Any = None
    never_ran: bool = False
    """The call provably did not reach the tool, so it costs nothing."""

    @classmethod
    def not_run(cls, why: str) -> "Answer":
        said = cls.saying("error", f"The call did not run, and cost nothing: {why}")
        return replace(said, never_ran=True)

    @classmethod
    def unknown(cls, why: str) -> "Answer":
        return cls.saying("unknown", f"The call may or may not have run. Do not repeat it: {why}")

    @classmethod
    def saying(cls, outcome: Outcome, text: str) -> "Answer":
        return cls(outcome, [types.TextContent(type="text", text=text)])

    @property
    def texts(self) -> list[str]:
        return [block.text for block in self.blocks if isinstance(block, types.TextContent)]

    @property
    def digest(self) -> int:
        """The same for identical results."""
        parts = [block.text if block.type == "text" else vars(block) for block in self.blocks]
        return hash(msgspec.json.encode([self.outcome, parts, self.structured], enc_hook=vars))

    def amount_at(self, path: str, *, may_be_negative: bool = False) -> Decimal | None:
        """A number in a successful result: in its structured content, or else its JSON text."""
        if self.outcome != "ok":
            return None
        documents = chain([self.structured], map(_as_json, self.texts))
        found = (amount_at(each, path, may_be_negative=may_be_negative) for each in documents)
        return next((amount for amount in found if amount is not None), None)

    def render(self, save: SaveFile, secrets: Secrets) -> str:
        paths: dict[str, str] = {}
        parts = [_render(block, save, paths) for block in self.blocks]
        if self.structured and not any(_mirrors(self.structured, part) for part in parts):
            parts.append(msgspec.json.encode(self.structured).decode())
        text = "\n".join(parts)
        for encoded, path in paths.items():
            text = text.replace(encoded, path)
        text = secrets.scrub(text) or "(no output)"
        if len(text) <= MOST_SHOWN:
            return text
        whole = save(text.encode(), ".txt")
        return f"{text[:MOST_SHOWN]}\n[Cut here. All {len(text):,} characters are in {whole}]"


def _render(block: types.ContentBlock, save: SaveFile, paths: dict[str, str]) -> str:
    match block:
        case types.TextContent(text=text):
            return text
        case types.ResourceLink(uri=uri, name=name):
            return f"[{name}: {uri}]"
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            encoded, media_type = blob.blob, blob.mime_type
        case types.ImageContent() | types.AudioContent():
            encoded, media_type = block.data, block.mime_type
    try:
        content = base64.b64decode(encoded.rpartition("base64,")[2] + "==")
    except (binascii.Error, ValueError):
        content, media_type = encoded.encode(), "text/plain"  # paid for, so kept as it came
    subtype = re.fullmatch(r"\w+/([a-z0-9]{2,5})", media_type or "")  # Python lacks webp and wav
    suffix = mimetypes.guess_extension(media_type or "") or f".{subtype[1] if subtype else 'bin'}"
    path = save(content, suffix)
    if len(encoded) > len(str(path)):
        paths[encoded] = str(path)
    return f"[{media_type} saved to {path}]"


def _mirrors(structured: Any, text: str) -> bool:
    as_json = _as_json(text)
    wrapped = list(structured.values()) if isinstance(structured, dict) else None
    return bool(as_json == structured or wrapped in ([text], [as_json]))


def _as_json(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.MsgspecError, RecursionError):
        return None
