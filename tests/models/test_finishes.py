"""Which replies are answers, and what their text is."""

import pytest

from cron_runner.models import chat, messages, responses

CALL = '{"name": "search", "arguments": {"q": "x"}}'


def chat_reply(content="Half", reason="stop", **more):
    message = {"role": "assistant", "content": content, **more}
    return chat.reply({"choices": [{"message": message, "finish_reason": reason}]})


def said(text, phase=None):
    content = [{"type": "output_text", "text": text}]
    return {"type": "message", "role": "assistant", "phase": phase, "content": content}


def reply_ending(api, reason):
    if api == "chat":
        return chat_reply(reason=reason)
    if api == "messages":
        return messages.reply(
            {"content": [{"type": "text", "text": "Half"}], "stop_reason": reason}
        )
    status, _, why = reason.partition("/")
    details = {"reason": why} if why else None
    return responses.reply(
        {"output": [said("Half")], "status": status, "incomplete_details": details}
    )


@pytest.mark.parametrize(
    ("api", "reason", "finish"),
    [
        ("chat", "stop", "complete"),
        ("chat", "STOP", "complete"),
        ("chat", "length", "cut_off"),
        ("chat", "model_length", "too_long"),
        ("chat", "content_filter", "blocked"),
        ("chat", "content_filter: RECITATION", "blocked"),
        ("chat", "function_call_filter: MALFORMED_FUNCTION_CALL", "no_answer"),
        ("chat", "content_filter: MALFORMED_FUNCTION_CALL", "no_answer"),
        ("chat", "insufficient_system_resource", "no_answer"),
        ("chat", "aborted", "no_answer"),
        ("chat", "schema_enforcement_failed", "no_answer"),
        ("chat", "error", "no_answer"),
        ("chat", "tool_calls", "no_answer"),
        ("chat", "new", "no_answer"),
        ("messages", "end_turn", "complete"),
        ("messages", "max_tokens", "cut_off"),
        ("messages", "model_context_window_exceeded", "too_long"),
        ("messages", "refusal", "blocked"),
        ("messages", "pause_turn", "no_answer"),
        ("messages", "tool_use", "no_answer"),
        ("messages", "new", "no_answer"),
        ("responses", "completed", "complete"),
        ("responses", "incomplete/max_output_tokens", "cut_off"),
        ("responses", "incomplete/content_filter", "blocked"),
        ("responses", "incomplete/new", "no_answer"),
        ("responses", "incomplete", "no_answer"),
        ("responses", "cancelled", "no_answer"),
    ],
)
def test_a_finish_reason_is_sorted(api, reason, finish):
    reply = reply_ending(api, reason)
    assert reply.finish == finish
    assert bool(reply.reason) == (finish != "complete")
    assert bool(reply.items) == (finish != "no_answer")


@pytest.mark.parametrize(
    "text",
    [
        f"<tool_call>{CALL}</tool_call>",
        f"Let me look. <tool_call>\n{CALL}\n</tool_call>",
        f"<tool_call>{CALL}</tool_call>\nIt found three.",
        "<tool_call>search\n<arg_key>q</arg_key><arg_value>x</arg_value></tool_call>",
        f"<think>Hm.</think>[TOOL_CALLS][{CALL}]",
        '[TOOL_CALLS]search[ARGS]{"q": "x"}',
        "<function=search><parameter=q>x</parameter></function>",
        '<function_calls>\n<invoke name="search"></invoke></function_calls>',
        f"<|python_tag|>{CALL}",
        "<\uff5ctool▁calls▁begin\uff5c>search",
        '<|channel|>commentary to=functions.search<|message|>{"q": "x"}',
        CALL,
        f"[{CALL}]",
        f"{CALL}\n{CALL}",
        f"I will search.\n{CALL}",
        f"```json\n{CALL}\n```",
        '{"type": "function", "name": "search", "parameters": {}}',
        f'{{"tool_calls": [{{"id": "1", "function": {CALL}}}]}}',
        "```tool_code\nsearch(q='x')\n```",
    ],
)
def test_a_call_written_as_text_is_no_answer(text):
    reply = chat_reply(text)
    assert (reply.finish, reply.text, reply.items) == ("no_answer", "", ())
    assert "as text" in reply.reason


@pytest.mark.parametrize(
    "text",
    [
        "Two commits repair the parsing of <tool_call> tags and of [TOOL_CALLS].",
        f"The log has `<tool_call>{CALL}</tool_call>`",
        f"The model wrote <tool_call>{CALL}</tool_call> and stopped.",
        f"It looks like this:\n```\n<tool_call>{CALL}</tool_call>\n```",
        '{"name": "Ada", "age": 36}',
        '{"name": "f", "parameters": {}, "summary": "A function."}',
        "Strip `<think>` and `</think>` from replies.",
        "Fix a stray </think> in the output",
        "Handle <think> and </think> tags.",
        "New: support for <think>",
        "Like so:\n```\n<think>Hm.</think>\n```",
    ],
)
def test_an_answer_may_quote_calls_and_tags(text):
    reply = chat_reply(text)
    assert (reply.finish, reply.text) == ("complete", text)


@pytest.mark.parametrize(
    "content",
    [
        "<think>Hm, a ` sign.</think>[FAILED] No `x`.",
        "Hm.\n</think>\n\n[FAILED] No `x`.",
        "Hm. </think> [FAILED] No `x`.",
        "<thought>Hm.</thought><thinking>Hm.</thinking>\n[FAILED] No `x`.",
        "[THINK]Hm.[/THINK][FAILED] No `x`.",
        "[FAILED] No `x`.\n<think>Hm",
        [{"type": "thinking", "text": "Hm."}, {"type": "text", "text": "[FAILED] No `x`."}],
    ],
)
def test_thinking_is_never_part_of_the_text(content):
    assert chat_reply(content).text == chat_reply(content, "length").text == "[FAILED] No `x`."


def test_a_reply_with_nothing_to_deliver_says_what_it_held():
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    reasons = {
        "was empty": [
            chat_reply(None),
            chat_reply(" \n"),
            chat.reply({"choices": [{"finish_reason": "stop"}]}),
            chat.reply({"choices": []}),
            messages.reply({"content": [], "stop_reason": "end_turn"}),
        ],
        "only thinking": [
            chat_reply("<think>Hm."),
            chat_reply("", reasoning_content="Hm."),
            messages.reply({"content": [thinking], "stop_reason": "end_turn"}),
            responses.reply({"output": [{"type": "reasoning"}], "status": "completed"}),
        ],
    }
    for words, replies in reasons.items():
        for reply in replies:
            assert (reply.finish, reply.items) == ("no_answer", ()) and words in reply.reason


def test_commentary_is_no_answer_and_no_part_of_one():
    output = [said("Looking.", "commentary")]
    alone = responses.reply({"output": output, "status": "completed"})
    assert (alone.finish, alone.text, alone.items) == ("no_answer", "", output)
    assert "commentary" in alone.reason
    output = [*output, said("[FAILED]", "final_answer")]
    both = responses.reply({"output": output, "status": "completed"})
    assert (both.finish, both.text) == ("complete", "[FAILED]")


def test_a_refusal_is_blocked():
    refusal = {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}
    for reply in chat_reply(None, refusal="No."), responses.reply({"output": [refusal]}):
        assert (reply.finish, reply.text) == ("blocked", "No.")
