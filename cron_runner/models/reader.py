"""Reads the reply to our own request: a stream or plain JSON, whatever its header says."""

import json
from contextlib import suppress
from typing import Any

from cron_runner.models.assembly import assembly_for
from cron_runner.models.errors import error_in
from cron_runner.models.streams import MAX_REPLY_BYTES, Lines, event_in, require_small
from cron_runner.models.turns import Item, ModelError
from cron_runner.spend.json_values import as_json
from cron_runner.spend.usage import ApiName, StreamedReport

_STREAM_STARTS = (b"data:", b"event:", b"id:", b"retry:", b":")
_PADDING = b"\xef\xbb\xbf \t\r\n"
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete")
_MAX_STREAM_BYTES = 8 * MAX_REPLY_BYTES
"""Most of a stream is the wrapping of its events."""


class ReplyReader:
    def __init__(self, api: ApiName) -> None:
        self.assembly = assembly_for(api)
        self.is_stream = False
        self.has_ended = False
        """Whether the stream has said that nothing more will come."""
        self.failure: Item | None = None
        """The stream's error event."""
        self.content = bytearray()
        """The body, unless it is a stream."""
        self._lines = Lines()
        self._report = StreamedReport(api)
        self._size = 0
        self._has_half_characters = False

    def feed(self, chunk: bytes, *, is_last: bool = False) -> None:
        if not self.is_stream:
            self.content += chunk if self.content else chunk.lstrip(_PADDING)
            require_small(self.content)
            if not self.content.startswith(_STREAM_STARTS):
                return
            self.is_stream, chunk = True, bytes(self.content)
        self._size += len(chunk)
        if self._size > _MAX_STREAM_BYTES:
            raise ModelError("the reply does not end", may_be_billed=True, is_final=True)
        for line in self._lines.feed(chunk, is_last=is_last):
            if line.startswith(b"data:") and not self.has_ended:
                self._add(line)

    def document(self) -> Any:
        """Return the whole reply. Raises `ModelError` for a stream that ended early."""
        if not self.is_stream:
            return as_json(bytes(self.content), is_lenient=True)
        if not self.assembly.is_whole:
            raise ModelError("the reply's stream ended early", may_be_billed=True)
        document = self._report.fields() | self.assembly.fields()
        if self._has_half_characters:  # this joins the halves that meet, and replaces the rest
            return as_json(json.dumps(document), is_lenient=True)
        return document

    def _add(self, line: bytes) -> None:
        event = event_in(line)
        if not isinstance(event, dict) and (event := self._odd_event(line[5:].strip())) is None:
            return
        if error_in(event):
            self.failure, self.has_ended = event, True
            return
        self._report.add(event)
        self.assembly.add(event)
        self.has_ended = event.get("type") in _LAST_EVENTS

    def _odd_event(self, data: bytes) -> Any:
        if not data.startswith(b"{"):
            self.has_ended = data == b"[DONE]"
            return None
        self._has_half_characters = True
        with suppress(ValueError, RecursionError):
            return json.loads(data.decode(errors="replace"))
        # To skip it would leave a hole in the answer, or in a call's arguments.
        raise ModelError("the reply's stream has a broken event", may_be_billed=True)
