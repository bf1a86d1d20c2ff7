"""Tells a typo from another name."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

_LONG_NAME = 7
_MAX_LISTED = 10


def folded(name: str) -> str:
    """Give `disabledTools` and `disabled_tools` one form."""
    return re.sub("[-_ ]", "", name.casefold())


def is_near_miss(name: str, *others: str) -> bool:
    """Whether the name is within two edits of any of the others, ignoring case.

    This is for guards, which must rather suspect too much. A hint uses `likely_meant`.
    """
    return any(_within(name.lower(), other.lower(), edits=2) for other in others)


def closest(name: str, candidates: Iterable[str]) -> str | None:
    """Return the most similar candidate, however unlike it is."""
    by_lowercase = {candidate.lower(): candidate for candidate in candidates}
    matches = get_close_matches(name.lower(), by_lowercase, n=1, cutoff=0)
    return by_lowercase[matches[0]] if matches else None


def likely_meant(name: str, candidates: Iterable[str]) -> str | None:
    """Return the candidate of which the name is a typo, if there is one."""
    return closest(name, (each for each in candidates if _is_typo(name, each)))


def suggestion(name: str, candidates: Iterable[str], otherwise: str = "") -> str:
    """Return the end of an error message: what was meant, or else `otherwise` or the choices."""
    choices = sorted(set(candidates))
    if meant := likely_meant(name, choices):
        return f"; did you mean `{meant}`?"
    if otherwise or not choices:
        return otherwise
    listed = ", ".join(f"`{each:.80}`" for each in choices[:_MAX_LISTED])
    left_out = len(choices) - _MAX_LISTED
    return f"; choose from {listed}" + (f" and {left_out:,} more" if left_out > 0 else "")


def _is_typo(name: str, other: str) -> bool:
    """Allow one slip, or two in a long name. Case and separators do not count."""
    if name.rpartition("/")[0] == other.rpartition("/")[0]:  # a shared SERVER/ is no likeness
        name, other = name.rpartition("/")[2], other.rpartition("/")[2]
    name, other = folded(name), folded(other)
    edits = 2 if max(len(name), len(other)) >= _LONG_NAME else 1
    return _within(name, other, edits, swaps=True)


def _within(one: str, other: str, edits: int, *, swaps: bool = False) -> bool:
    """With `swaps`, two neighbours in the wrong order are one edit."""
    if one == other:
        return True
    if edits == 0 or abs(len(one) - len(other)) > edits:
        return False
    while one and other and one[0] == other[0]:
        one, other = one[1:], other[1:]
    rests = [(one[1:], other[1:]), (one[1:], other), (one, other[1:])]
    if swaps and one[:2] == other[1::-1]:
        rests.append((one[2:], other[2:]))
    return any(_within(*rest, edits - 1, swaps=swaps) for rest in rests)
