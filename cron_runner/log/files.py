"""Reads log files as blocks of whole lines."""

import gzip
import io
import sys
import zlib
from collections import Counter
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from pathlib import Path

MAX_LINE_BYTES = 4 * 2**20
STDIN = Path("-")

_LONGEST_DELAY = timedelta(days=32)
"""An adjustment is logged up to a month after the spend that it corrects."""
_BLOCK_BYTES = 2**18
_GZIP_MAGIC = b"\x1f\x8b"


def day_files(
    folder: Path, since: datetime | None = None, until: datetime | None = None
) -> list[Path]:
    """List the logs that may bear on the spend between two times, oldest first."""
    first = f"{since:%Y-%m-%d}" if since else ""
    last = f"{until + _LONGEST_DELAY:%Y-%m-%d}" if until else f"{date.max}"
    paths = sorted(folder.iterdir()) if folder.exists() else []
    return [
        path
        for path in paths
        if ".jsonl" in path.name
        and (not path.name[:4].isdigit() or first <= path.name[:10] <= last)
    ]


def blocks(path: Path, flaws: Counter[str]) -> Iterator[bytes]:
    """Yield a file's lines in blocks, unzipped if need be, and count any damage in `flaws`."""
    source = sys.stdin.fileno() if path == STDIN else path
    try:
        with open(source, "rb", closefd=path != STDIN) as file:
            yield from _whole_lines(_decoded(file), flaws)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        flaws[f"{path}: the compressed file is cut short or damaged"] += 1


def _decoded(file: io.BufferedReader) -> io.BufferedIOBase:
    start = file.peek(2)[:2]
    if start in (b"\xff\xfe", b"\xfe\xff"):
        raise OSError(f"{file.name}: is UTF-16; convert it to UTF-8, as it was written")
    return gzip.GzipFile(fileobj=file) if start == _GZIP_MAGIC else file


def _whole_lines(file: io.BufferedIOBase, flaws: Counter[str]) -> Iterator[bytes]:
    rest = b""
    while chunk := file.read1(_BLOCK_BYTES):
        end = chunk.rfind(b"\n") + 1
        if end:
            yield rest + chunk[:end]
        rest = chunk[end:] if end else rest + chunk
        if len(rest) > MAX_LINE_BYTES:
            flaws[f"lines of over {MAX_LINE_BYTES // 2**20} MiB, skipped"] += 1
            rest = b""
    yield rest
