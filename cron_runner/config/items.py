"""The items of a batch, and what makes each of them the same item from run to run."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from cron_runner.config.errors import ConfigError, Place
from cron_runner.config.parse.rows import Rows, rows_of, rows_of_file, rows_of_node
from cron_runner.config.schema.jobs import Job
from cron_runner.redaction import Secrets
from cron_runner.spend.json_values import is_shallow
from cron_runner.spend.spelling import suggestion

MAX_ITEMS = 1_000_000
MAX_VALUE_BYTES = 100_000
"""For an item or an input. Each must fit in an environment variable."""
MAX_NAME_LENGTH = 200

_encode = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode


class Item(Struct, frozen=True):
    key: str
    """A digest, by which the store knows the item."""
    label: str
    value: Any

    def name(self, secrets: Secrets) -> str:
        """Return what the log and the reports call the item."""
        name = " ".join(secrets.scrub(self.label).split())[:MAX_NAME_LENGTH]
        return name if name == self.label else f"{name} #{self.key[:8]}"


def item_text(value: Any) -> str:
    """Write a whole item as text. A row with one column stands for its value."""
    if isinstance(value, dict) and len(value) == 1:
        [value] = value.values()
    return as_text(value)


def as_text(value: Any) -> str:
    """Write a value for a prompt or a variable: text as it is, and anything else as JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    return _encode(value).decode()


def field_of(row: Mapping[str, Any], name: str) -> str | None:
    """Return the row's own spelling of a column's name."""
    if name in row:
        return name
    return next((each for each in row if _folded(each) == _folded(name)), None)


def listed_items(job: Job, home: Path) -> list[Item] | None:
    """Read the job's items. Return None if they are what a command prints."""
    source = job.entry.for_each
    assert source
    if source.command:
        return None
    if source.file:
        path = home / os.path.expanduser(source.file)
        if not os.path.isfile(path):
            message = f"there is no file {path}; make it, with one item a line"
            raise job.node["for_each"]["file"].error(message, is_missing=True)
        return _items(rows_of_file(path, source.format), path, source.key)
    node = job.node["for_each"]
    listed = node if isinstance(node.value, list) else node["items"]
    return _items(rows_of_node(listed), job.path, source.key)


def printed_items(job: Job, text: str) -> list[Item]:
    """Read the items that the job's command has printed."""
    source, name = job.entry.for_each, Path("the output of for_each.command")
    assert source
    return _items(rows_of(text, name, source.format), name, source.key)


def _items(rows: Rows, source: Path, columns: Sequence[str]) -> list[Item]:
    """Make an item of each row. One that is listed again counts once."""
    items: dict[str, Item] = {}
    for number, (line, value) in enumerate(rows, start=1):
        try:
            item = _item(value, columns)
            if item and (first := items.setdefault(item.key, item)) is not item:
                _require_same(first, item)
            if len(items) > MAX_ITEMS:
                raise ValueError(f"the list has over {MAX_ITEMS:,} items; split it up")
        except ValueError as error:
            place = Place(source, line, "" if line else f"item {number}")
            raise ConfigError.at(place, str(error)) from None
    return list(items.values())


def _item(value: Any, columns: Sequence[str]) -> Item | None:
    if isinstance(value, str):
        text = label = identity = value.strip()
    elif not is_shallow(value):
        raise ValueError("is nested too deeply; flatten it")
    elif isinstance(value, dict):
        text, (label, identity) = as_text(value), _names_of(value, columns)
    else:
        text = label = identity = as_text(value)
    if len(text.encode()) > MAX_VALUE_BYTES or "\0" in text:
        raise ValueError(f"is over {MAX_VALUE_BYTES:,} bytes, or holds a NUL; shorten or clean it")
    if not identity:
        return None
    identity = unicodedata.normalize("NFC", " ".join(identity.split()))
    digest = hashlib.blake2b(identity.encode(), digest_size=10)
    return Item(digest.hexdigest(), label, text if isinstance(value, str) else value)


def _names_of(row: Mapping[str, Any], columns: Sequence[str]) -> tuple[str, str]:
    """Return a row's label, and the text that identifies it whatever the order of its columns."""
    cells = {name: text for name, value in row.items() if (text := as_text(value).strip())}
    if not columns and field_of(row, "id"):
        columns = ["id"]
    if cells and columns:
        cells = {name: _cell(row, name) for name in columns}
    label = ", ".join(cells.values())
    if len(cells) < 2 and (columns or len(row) < 2 or not cells):
        return label, label
    return label, _encode(sorted((_folded(name), text) for name, text in cells.items())).decode()


def _cell(row: Mapping[str, Any], column: str) -> str:
    if not (name := field_of(row, column)):
        raise ValueError(f"has no `{column}`, which `for_each.key` names{suggestion(column, row)}")
    if not (text := as_text(row[name]).strip()):
        raise ValueError(f"its `{name}` is empty, and names the item; fill it in")
    return re.sub(r"^(\d+)\.0$", r"\1", text)  # as some programs export whole numbers


def _require_same(first: Item, second: Item) -> None:
    if isinstance(second.value, dict) and first.value != second.value:
        raise ValueError(
            f"'{second.label:.80}' also names an earlier row, with other values; remove one, or "
            "list the columns that tell them apart under `for_each.key`"
        )


def _folded(name: str) -> str:
    return name.strip().lower().replace(" ", "_").replace("-", "_")
