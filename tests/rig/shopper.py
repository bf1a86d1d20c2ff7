"""A scripted model with a window, which goes by what it can see in each request."""

import json
import re

from tests.rig.home import image
from tests.rig.model import ScriptedModel


class Shopper(ScriptedModel):
    """Buys each item that its request does not show as bought, and then answers."""

    keeps_requests = False

    def __init__(self, items, size, window=None, *, states_window=True, at_once=1, **options):
        super().__init__([], **options)
        self.items, self.size, self.window = items, size, window
        self.states_window, self.at_once = states_window, at_once
        self.rejected = self.largest = 0
        self.last_body = None

    def fault_for(self, body):
        tokens = len(json.dumps(body)) // 4
        if self.window and tokens > self.window:
            self.rejected += 1
            size = f" of {self.window} tokens" if self.states_window else ""
            said = f"This model's maximum context length is {self.window} tokens."
            message = said if size else "Your input exceeds the context window of this model."
            return 400, {"error": {"message": message, "code": "context_length_exceeded"}}
        self.largest, self.last_body = max(self.largest, tokens), body
        return super().fault_for(body)

    def script_for(self, body):
        history = body.get("messages") or body["input"]
        bought = set(map(int, re.findall(r"item-(\d+)", json.dumps(history))))
        wanted = [number for number in range(self.items) if number not in bought]
        if "This conversation is full" in json.dumps(history[-1]):
            return ["NOTES: the colour is teal."]
        if "tool_choice" in body:
            return [f"{'' if wanted else '[DONE] '}Bought {len(bought)}."]
        calls = [image(prompt=f"item-{n}", size=self.size) for n in wanted[: self.at_once]]
        return [calls or f"Bought {len(bought)}."]
