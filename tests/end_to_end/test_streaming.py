"""The built-in agent's streams, through the real command."""

import json
import re

import pytest

from tests.end_to_end.test_approval import at_a_terminal
from tests.rig.home import IMAGE, wait_for
from tests.rig.model import CUT_STREAM


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_a_stream_that_breaks_off_is_asked_again_and_buys_nothing_twice(home, scripted, api):
    model = scripted([IMAGE, IMAGE], "Half an emoji: \ud83d", faults=[CUT_STREAM])
    home.job(model=model.entry(api=api))
    run = home.run()
    assert (run.code, run.stdout, len(home.bill)) == (0, "Half an emoji: ?\n", 2)
    assert [each["stream"] for each in model.requests] == [True] * 3
    hold = run.named("call_charged", server="model")[0]["cost"]
    assert hold < run.end["spend"]["model"]["spent"] < hold + model.billed


def test_a_terminal_shows_how_far_a_reply_has_come(home, scripted):
    released = []

    def event(**choice):
        return f"data: {json.dumps({'choices': [choice]})}\n\n".encode()

    def stream():
        yield event(delta={"reasoning_content": "m" * 1200})
        wait_for(lambda: released)
        yield event(delta={"content": "Done."}, finish_reason="stop")

    home.release = lambda: released.append(True)
    home.job(model=scripted(faults=[stream()]).entry(), mcp_servers=[])
    progress = "model/scripted: thinking, 1,200 characters"
    code, shown = at_a_terminal(home, "job", release_at=progress)
    assert code == 0 and re.search(progress, shown)
    assert "thinking" not in str(home.events)
