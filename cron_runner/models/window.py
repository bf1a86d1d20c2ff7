"""How much of a model's context window a conversation may take.

These are estimates, unlike the bounds behind a hold: a request that proves too long costs nothing,
and corrects them.
"""

from msgspec import Struct

BYTES_PER_TOKEN = 3
_UNKNOWN_ROOM = 400_000
_MIN_ROOM = 1500
_MIN_CAP = 256


class Window(Struct):
    tokens: int | None
    max_cap: int
    """The most output to ask for."""

    def is_full(self, input_tokens: int) -> bool:
        """Whether a request of this size would leave too little for the reply."""
        return self.tokens is not None and input_tokens > self.tokens - self._kept_for_output

    def cap(self, input_tokens: int) -> int:
        """Return the cap on output that fits beside this input."""
        if self.tokens is None:
            return self.max_cap
        return min(self.max_cap, max((self.tokens - input_tokens) * 9 // 10, _MIN_CAP))

    def room(self, fixed_bytes: int) -> int:
        """Return the characters that are left beside the system prompt, the tools and the task."""
        if self.tokens is None:
            return _UNKNOWN_ROOM
        return max((self.tokens - self._kept_for_output) * BYTES_PER_TOKEN - fixed_bytes, _MIN_ROOM)

    def shrink(self, rejected_tokens: int, stated: int | None) -> None:
        """Learn from a request that was too long. `stated` is the size that the error gives."""
        if stated and (self.tokens is None or stated < self.tokens):
            self.tokens = stated
        else:
            self.tokens = min(self.tokens or rejected_tokens, rejected_tokens) * 4 // 5

    @property
    def _kept_for_output(self) -> int:
        return min(self.max_cap, (self.tokens or 0) // 4)
