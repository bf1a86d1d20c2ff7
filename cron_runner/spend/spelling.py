"""Tells a typo from another name."""

from collections.abc import Iterable
from difflib import get_close_matches


def is_near_miss(name: str, *others: str) -> bool:
    """Whether the name is within two edits of any of the others, ignoring case."""
    return any(_within(name.lower(), other.lower(), edits=2) for other in others)


def closest(name: str, candidates: Iterable[str]) -> str | None:
    by_lowercase = {candidate.lower(): candidate for candidate in candidates}
    matches = get_close_matches(name.lower(), by_lowercase, n=1, cutoff=0)
    return by_lowercase[matches[0]] if matches else None


def suggestion(name: str, candidates: Iterable[str], otherwise: str = "") -> str:
    """Return the end of an error message: the closest candidate or, with none, `otherwise`."""
    nearest = closest(name, candidates)
    return otherwise if nearest is None else f"; did you mean `{nearest}`?"


def _within(one: str, other: str, edits: int) -> bool:
    if one == other:
        return True
    if edits == 0 or abs(len(one) - len(other)) > edits:
        return False
    while one and other and one[0] == other[0]:
        one, other = one[1:], other[1:]
    rests = (one[1:], other[1:]), (one[1:], other), (one, other[1:])
    return any(_within(*rest, edits - 1) for rest in rests)
