"""Errors in what the user wrote."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

COMMAND_LINE = "the command line"


class Place(Struct, frozen=True):
    file: Path | str
    line: int = 0
    key: str = ""

    def child(self, key: str | int, line: int | None = None) -> "Place":
        path = f"{self.key}[{key}]" if isinstance(key, int) else f"{self.key}.{key}".lstrip(".")
        return Place(self.file, self.line if line is None else line, path)

    def __str__(self) -> str:
        where = f"{self.file}:{self.line}" if self.line else str(self.file)
        return f"{where}: {self.key}" if self.key else where


class Problem(Struct, frozen=True):
    place: Place
    message: str
    is_missing: bool = False
    """A variable, a package or a login is missing, which matters only to a job that needs it."""

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


class ConfigError(Exception):
    """One or more problems in a file or on the command line. The exit code is 2."""

    def __init__(self, *problems: Problem) -> None:
        self.problems = sorted_problems(problems)
        super().__init__("\n".join(map(str, self.problems)))

    @classmethod
    def at(cls, place: Place, message: str) -> "ConfigError":
        return cls(Problem(place, message))

    @classmethod
    def in_option(cls, option: str, message: str) -> "ConfigError":
        return cls.at(Place(COMMAND_LINE, key=option), message)


def sorted_problems(problems: Iterable[Problem]) -> list[Problem]:
    """Sort problems by file and line, and drop repeats."""
    return sorted(dict.fromkeys(problems), key=lambda each: (str(each.place.file), each.place.line))


def require_no_faults(problems: Iterable[Problem]) -> None:
    """Raise for all but what `is_missing`, which only a run needs."""
    if faults := [each for each in problems if not each.is_missing]:
        raise ConfigError(*faults)


@contextmanager
def collected_in(problems: list[Problem]) -> Iterator[None]:
    """Note the block's problems and go on, so that the user gets all of them at once."""
    try:
        yield
    except ConfigError as error:
        problems += error.problems
