"""What a tool call came to, with its MCP content blocks."""

from collections.abc import Sequence
from decimal import Decimal
from itertools import chain
from typing import Any

import msgspec
from mcp import types
from msgspec import Struct
from msgspec.structs import replace

from cron_runner.spend.calls import Outcome
from cron_runner.spend.json_values import amount_at, as_json

MAX_BYTES = 32 * 2**20
TOO_LARGE = f"it sent a message of over {MAX_BYTES // 2**20} MiB"


class ToolResult(Struct, frozen=True):
    outcome: Outcome
    blocks: Sequence[types.ContentBlock] = ()
    structured: Any = None
    never_ran: bool = False
    """The call provably did not reach the tool, so it costs nothing."""

    @classmethod
    def not_run(cls, why: str) -> "ToolResult":
        said = cls.saying("error", f"The call did not run, and cost nothing: {why}")
        return replace(said, never_ran=True)

    @classmethod
    def unknown(cls, why: str) -> "ToolResult":
        return cls.saying("unknown", f"The call may or may not have run. Do not repeat it: {why}")

    @classmethod
    def saying(cls, outcome: Outcome, text: str) -> "ToolResult":
        return cls(outcome, [types.TextContent(type="text", text=text)])

    @property
    def texts(self) -> list[str]:
        return [block.text for block in self.blocks if isinstance(block, types.TextContent)]

    @property
    def size(self) -> int:
        """The characters of its text, and the bytes of its files."""
        size = 0
        for block in self.blocks:
            part = block.resource if block.type == "resource" else block
            if isinstance(part, types.TextContent | types.TextResourceContents):
                size += len(part.text)
            elif not isinstance(part, types.ResourceLink):
                encoded = part.blob if isinstance(part, types.BlobResourceContents) else part.data
                size += len(encoded.rstrip("=")) * 3 // 4
        if not self.blocks and self.structured is not None:
            size = len(msgspec.json.encode(self.structured))
        return size

    @property
    def digest(self) -> int:
        """The same for identical results."""
        parts = [block.text if block.type == "text" else vars(block) for block in self.blocks]
        return hash(msgspec.json.encode([self.outcome, parts, self.structured], enc_hook=vars))

    def amount_at(self, path: str, *, may_be_negative: bool = False) -> Decimal | None:
        """A number in a successful result: in its structured content, or else its JSON text."""
        if self.outcome != "ok":
            return None
        documents = chain([self.structured], map(as_json, self.texts))
        found = (amount_at(each, path, may_be_negative=may_be_negative) for each in documents)
        return next((amount for amount in found if amount is not None), None)
