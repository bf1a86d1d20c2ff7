"""The few changes that are made to an agent's model request, so that its cost has a bound."""

from collections.abc import Iterable
from typing import Any

from cron_runner.config.resolve.model import Model
from cron_runner.config.resolve.output_caps import output_cap
from cron_runner.config.schema.model import CAP_FIELDS
from cron_runner.models.conversation import APIS
from cron_runner.spend.surcharges import Path
from cron_runner.spend.usage import ApiName

Fields = dict[str, Any]

_MAX_CAP = 10**7
_MAX_NAME = 200


def fault_in(fields: Any) -> str | None:
    """Say why a body cannot be priced, as where we and the provider could read it differently."""
    if not (isinstance(fields, dict) and isinstance(fields.get("model"), str)):
        return "The body is no JSON object with a `model`."
    if not 0 < len(fields["model"]) <= _MAX_NAME:
        return f"The model's name must have 1 to {_MAX_NAME} characters."
    for key in fields:
        if "." in key or (key != key.lower() and key.lower() in fields):
            return f"The field {key!r:.80} could be taken for another."
    return None


def wanted_cap(fields: Fields, model: Model) -> int:
    """Return the request's own cap on output, or the job's where that is lower or the only one."""
    caps = [
        cap for key in CAP_FIELDS if type(cap := fields.get(key)) is int and 0 < cap <= _MAX_CAP
    ]
    if "max_output_tokens" in model.entry.model_fields_set or not caps:
        caps.append(output_cap(model.entry, fields["model"]))
    return min(caps)


def fitted(fields: Fields, api: ApiName, model: Model, cap: int) -> Fields:
    """Set the cap, under the one name that the provider obeys, and ask for the usage."""
    sent = {key: value for key, value in fields.items() if key.lower() not in CAP_FIELDS}
    sent[APIS[api].cap_field(model)] = cap
    if api == "chat" and fields.get("stream"):
        options = fields.get("stream_options")
        sent["stream_options"] = (options if isinstance(options, dict) else {}) | {
            "include_usage": True
        }
    return sent


def trimmed(fields: Fields, paths: Iterable[Path]) -> Fields:
    """Take the parts at these paths out of the request."""
    for *way, last in sorted(set(paths), reverse=True):  # so that no removal moves a later one
        holder: Any = fields
        for step in way:
            holder = holder[step]
        del holder[last]
    if fields.get("tools") == []:  # some providers reject that, and a choice among no tools
        fields = {key: fields[key] for key in fields if key not in ("tools", "tool_choice")}
    return fields
