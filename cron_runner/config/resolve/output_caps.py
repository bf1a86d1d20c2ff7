"""The cap on a reply's tokens, for a job that sets none."""

import re

from cron_runner.config.schema.model import ModelEntry

_LOWER_MAXIMUMS = (  # the first match counts
    (r"gpt-3\.?5|gpt-4o-2024-05-13|gpt-4($|-)|claude-3-(haiku|sonnet|opus)", 4096),
    (r"claude-3[.-]5|gemini-(1\.5|2\.0)|deepseek-chat$", 8192),
    (r"(chat)?gpt-4o|gpt-5[.\d]*-chat", 16_384),
)


def output_cap(entry: ModelEntry, name: str) -> int:
    """Return the entry's own cap, else the default, or the model's most where that is lower."""
    if "max_output_tokens" not in entry.model_fields_set:
        for pattern, most in _LOWER_MAXIMUMS:
            if re.search(rf"(^|[/.])({pattern})", name.lower()):
                return most
    return entry.max_output_tokens
