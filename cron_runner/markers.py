"""Finds the markers, such as `[FAILED]`, with which a model says how its task went.

A model is asked to start with one. Real ones also put it in bold or lower case, on a line of its
own, or at the end. One in the middle of a line, or at the start of a middle one, is just quoted.
"""

import re

_DECORATION = r"[\s*_`#>:.\"'-]*+"


def has_marker(answer: str, word: str) -> bool:
    return bool(_find(answer, word))


def without_marker(answer: str, word: str) -> str:
    if not (found := _find(answer, word)):
        return answer
    return f"{answer[: found.start('marker')]}{answer[found.end('marker') :]}".strip()


def _find(answer: str, word: str) -> re.Match[str] | None:
    if word.lower() not in answer.lower():
        return None
    marker = rf"(?P<marker>[*_`]*+\[ ?{word}(?:\s*+\]|:[^\]\n]*+\])[*_`]*+:?)"
    inline = _DECORATION.replace(r"\s", " ")
    label = r"(?:(?:status|result|(?:final )?answer)[ *_]*+:[ *_]*+)?"
    places = [
        rf"\A{_DECORATION}{label}{marker}",
        rf"^{inline}{label}{marker}{inline}$",
        rf"^{inline}{label}{marker}[^\n]*+\s*+\Z",
        rf"[.!] ++{marker}{_DECORATION}\Z",
    ]
    searches = (re.search(place, answer, re.IGNORECASE | re.MULTILINE) for place in places)
    return next(filter(None, searches), None)
