"""Reads a list of items as people save it: lines, a spreadsheet's CSV, JSON, JSON Lines or YAML."""

import csv
import io
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import zip_longest
from pathlib import Path
from typing import Any

from cron_runner.config.errors import ConfigError, Place
from cron_runner.config.parse import files
from cron_runner.config.parse.nodes import Node
from cron_runner.config.parse.values import Format

Rows = Iterator[tuple[int, Any]]
"""Each value with its line, or with 0 where the format does not tell."""

MAX_BYTES = 64 * 2**20

_FORMATS: dict[str, Format] = {".csv": "csv", ".tsv": "csv", ".json": "json", ".jsonl": "jsonl"}
_FORMATS |= {".ndjson": "jsonl", ".yaml": "yaml", ".yml": "yaml"}
_DOCUMENTS = (".xlsx", ".xls", ".ods", ".numbers", ".docx", ".rtf")
_SEPARATORS = ",;\t|"
_TOTAL = re.compile(r"((grand |sub)?totals?|sum):?", re.IGNORECASE)
_NO_COLUMN = (
    "has a value under no column. The first row must name every column, so remove any title above "
    "it, and quote a value that holds the separator"
)
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)


def rows_of_file(path: Path, form: Format | None) -> Rows:
    suffix = path.suffix.lower()
    if suffix in _DOCUMENTS:
        raise ConfigError.at(Place(path), "is no text file; save it as CSV, in UTF-8")
    return rows_of(files.read_text(path, MAX_BYTES), path, form or _FORMATS.get(suffix))


def rows_of(text: str, source: Path, form: Format | None) -> Rows:
    if (nul := text.find("\0")) >= 0:
        place = Place(source, text.count("\n", 0, nul) + 1)
        raise ConfigError.at(place, "holds a NUL character; save the list as UTF-8 text")
    if text.lstrip().startswith("```"):
        raise ConfigError.at(Place(source, 1), "remove the Markdown fence (```) around the text")
    match form:
        case "csv":
            return _csv(text, source)
        case "json":
            return _json(text, source)
        case "jsonl":
            return ((line, _decode(each, source, line)) for line, each in _lines(text))
        case "yaml":
            return rows_of_node(files.parse(text, source))
    return _lines(text)


def rows_of_node(node: Node) -> Rows:
    if faults := node.faults():
        raise ConfigError(*faults)
    if not (node.is_unset or isinstance(node.value, list)):
        raise node.error("holds no list; write each item on a line that starts with `- `")
    return ((each.place.line, each.data()) for each in node.listed)


def _lines(text: str) -> Rows:
    for number, line in enumerate(io.StringIO(text, newline=None), start=1):
        if line := line.strip().lstrip("\N{BYTE ORDER MARK}"):  # as `cat` leaves in the middle
            yield number, line


def _json(text: str, source: Path) -> Rows:
    values = _decode(text, source, 1) if text.strip() else []
    if not isinstance(values, list):
        raise ConfigError.at(Place(source, 1), 'holds no list; write it as ["a", "b"] or [{...}]')
    return ((0, value) for value in values)


def _decode(text: str, source: Path, first_line: int) -> Any:
    try:
        return json.loads(text, parse_float=Decimal, parse_constant=str)
    except json.JSONDecodeError as error:
        place = Place(source, first_line + error.lineno - 1)
        found = f"{error.msg} at {text[error.pos :][:20]!r}"
        remedy = "remove any comment or last comma, or set `format` if it is another"
        raise ConfigError.at(place, f"is not JSON ({found}); {remedy}") from None
    except (ValueError, RecursionError):
        message = "has a number or a nesting that is too large; simplify it"
        raise ConfigError.at(Place(source, first_line), message) from None


def _csv(text: str, source: Path) -> Rows:
    """Yield each row as a map. The first row that is not blank names the columns."""
    header: list[str] = []
    for line, cells in _records(text, source):
        if not header:
            header = cells
            _check_header(header, Place(source, line))
            continue
        if any(cell and not name for name, cell in zip_longest(header, cells)):
            raise ConfigError.at(Place(source, line), _NO_COLUMN)
        if _TOTAL.fullmatch(cells[0]) and not all(cells[: len(header)]):
            message = "looks like a sum of the rows, and no item; remove it, or fill in its cells"
            raise ConfigError.at(Place(source, line), message)
        cells += [""] * (len(header) - len(cells))
        yield line, {name: cell for name, cell in zip(header, cells, strict=False) if name}


def _records(text: str, source: Path) -> Iterator[tuple[int, list[str]]]:
    lines = io.StringIO(text, newline=None)
    number, first = next(_lines(text), (1, ""))
    if declared := _SEPARATOR_LINE.fullmatch(f"{first}\t"):  # as Excel may write
        separator, skipped = declared[1], number
    else:
        separator, skipped = _separator(text, source), 0
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    start = 1
    try:
        for cells in reader:
            if start > skipped and any(cells := [cell.strip() for cell in cells]):
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        remedy = 'close each quote, and write a quote inside a value as ""'
        raise ConfigError.at(Place(source, start), f"is not CSV ({error}); {remedy}") from None


def _separator(text: str, source: Path) -> str:
    number, header = next(
        ((n, line) for n, line in _lines(text) if re.search(r"\w", line)), (1, "")
    )
    unquoted = re.sub(r'"[^"]*"', "", header)
    found = sorted((each for each in _SEPARATORS if each in unquoted), key=unquoted.count)
    if len(found) > 1 and unquoted.count(found[-1]) == unquoted.count(found[-2]):
        message = (
            f"may be split at {found[-1]!r} or at {found[-2]!r}; quote the names that hold one"
        )
        raise ConfigError.at(Place(source, number), message)
    return found[-1] if found else ","


def _check_header(header: list[str], place: Place) -> None:
    names = [name.lower() for name in header if name]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ConfigError.at(place, f"names the column '{twice}' twice; rename one")
