"""The bounds on a request's input, against a provider that counts as a tokenizer would."""

import random
import re

import msgspec

from cron_runner.spend.input_sizes import InputSizes, most_input_tokens

WORDS = "the ", "internationalization ", "1", "{", "\n", '"', "é", "狐", "🦊", "aB3"
IMAGE = {"type": "image", "source": {"type": "base64", "data": "A" * 40}}


def tokens_of(text):
    """A word is one token, and any other byte is one too."""
    return len(re.findall(rb"[a-z]+ ?|.", text.encode(), re.S))


def providers_count(request):
    count = 300 + (500 if request["tools"] else 0)  # its template, and its prompt on tools
    for tool in request["tools"]:
        count += 10 + tokens_of(tool["description"]) if "description" in tool else 1200
    for message in request["messages"]:
        count += 5
        for part in message["content"]:
            count += tokens_of(part["text"]) if "text" in part else 4800
    return count


def edit(request, choose):
    text = "".join(choose.choices(choose.sample(WORDS, 2), k=choose.choice([0, 5, 2000])))
    messages, tools = request["messages"], request["tools"]
    match choose.randrange(8):
        case 0:
            tools.append({"name": "own", "description": text, "input_schema": {}})
        case 1:
            tools.append({"type": "text_editor_20250728", "name": "edit"})
        case 2:
            tools.clear()
        case 3:
            messages.append({"role": "user", "content": [IMAGE]})
        case 4:
            messages += messages[-2:]
        case 5:
            del messages[: choose.randrange(4)]
        case _:
            messages.append({"role": "user", "content": [{"type": "text", "text": text}]})


def test_no_bound_is_below_the_providers_count():
    for seed in range(40):
        choose, sizes = random.Random(seed), InputSizes()
        request = {"model": "claude-x", "tools": [], "messages": []}
        for turn in range(12):
            edit(request, choose)
            body, count = msgspec.json.encode(request), providers_count(request)
            assert most_input_tokens(request, len(body)) >= count, seed
            if turn:
                assert sizes.most_tokens(request) >= count, seed
            sizes.note(body, count)


def test_an_earlier_count_gives_a_close_bound_only_for_a_like_request():
    first = {"model": "a", "messages": [{"role": "user", "content": "word " * 10_000}]}
    later = first | {"messages": [*first["messages"], {"role": "user", "content": "More."}]}
    sizes = InputSizes()
    sizes.note(msgspec.json.encode(first), 10_000)
    assert 10_000 < sizes.most_tokens(later) < 10_100
    assert sizes.most_tokens(later | {"model": "b"}) is None

    deferred = first | {"tools": [{"name": "f", "description": "x" * 999, "defer_loading": True}]}
    sizes = InputSizes()
    sizes.note(msgspec.json.encode(deferred), 10_000)
    assert sizes.most_tokens(deferred) is None
