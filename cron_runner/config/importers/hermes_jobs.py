"""Turns the jobs in Hermes' cron/jobs.json into the keys of job files."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC
from pathlib import Path
from typing import Any, cast

import yaml
from msgspec import Struct

from cron_runner.config.errors import ConfigError, Place
from cron_runner.config.parse import files
from cron_runner.config.parse.nodes import Node
from cron_runner.schedule.times import parse_schedule

_MAX_NAME = 50
_CARRIED = {"id", "name", "prompt", "schedule", "model", "provider", "base_url", "context_from"}
_CARRIED |= {"enabled_toolsets", "repeat", "enabled", "model_snapshot", "provider_snapshot"}
_HISTORY = re.compile(r"last_.*|.*_(at|claim|state|streak|display|reason|alerted)|state|origin")
_NOTIFY = "add the chat's URL under `notify`"
_PRECHECK = "run it as the job's `precheck`"
_REMEDIES = {
    "skills": "put their instructions in the prompt",
    "script": _PRECHECK,
    "monitor_script": _PRECHECK,
    "monitor_url": "fetch it in the job's `precheck`",
    "deliver": _NOTIFY,
    "failure_deliver": _NOTIFY,
    "workdir": "set `cwd` on the job's servers",
    "reasoning_effort": "set it in the model's `params`",
}


class ImportedJob(Struct):
    name: str
    """It is safe as the name of a file and of a systemd unit."""
    keys: dict[str, Any] = {}
    """Empty for a job that cannot run here."""
    not_carried: list[str] = []

    def as_yaml(self) -> str:
        notes = "".join(f"# Not carried: {_one_line(note)}\n" for note in self.not_carried)
        head = f"# Imported from Hermes. To schedule it, set `enabled: true`.\n{notes}"
        return head + yaml.dump(self.keys, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


class _Dumper(yaml.SafeDumper):
    """Writes text of several lines as a block."""

    def choose_scalar_style(self) -> str:
        text = cast(yaml.ScalarEvent, self.event).value
        if not text.replace("\n", "").isprintable():
            return '"'
        if "\n" in text:
            return "|"  # PyYAML itself gives up the block for a space at the end of a line
        return str(super().choose_scalar_style())


def find_jobs_file(given: Path) -> Path:
    for path in given / "cron/jobs.json", given / "jobs.json", given:
        if path.is_file():
            return path
    raise ConfigError.at(Place(given), "has no cron/jobs.json; give Hermes' home, or that file")


def read_jobs(path: Path, servers: Collection[str]) -> list[ImportedJob]:
    """Translate each job in the file. `servers` are those that our home defines."""
    records = _records(files.read(path))
    config_path = path.absolute().parent.parent / "config.yaml"
    config = Node(None, Place(config_path))
    if path.absolute().parent.name == "cron" and config_path.is_file():
        config = files.read(config_path)
    names = _file_names(records)
    by_id = {
        _text(record["id"]): name
        for record, name in zip(records, names, strict=True)
        if _needs_a_model(record)
    }
    return [
        _job(name, record, config, servers, by_id)
        for record, name in zip(records, names, strict=True)
    ]


def _records(root: Node) -> Sequence[Node]:
    jobs = root if isinstance(root.value, list) else root["jobs"]
    records = list(jobs.value.values()) if isinstance(jobs.value, dict) else jobs.value
    if not isinstance(records, list) or not all(isinstance(each.value, dict) for each in records):
        raise jobs.error("is no list of jobs; give Hermes' cron/jobs.json")
    return records


def _file_names(records: Sequence[Node]) -> list[str]:
    names: dict[str, None] = {}
    for record in records:
        stem = _slug(_text(record["name"])) or _slug(f"hermes {_text(record['id'])}")
        name, number = stem, 1
        while name in names:
            number += 1
            name = f"{stem}-{number}"
        names[name] = None
    return list(names)


def _slug(text: str) -> str:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return "-".join(re.findall("[a-z0-9]+", plain.lower()))[:_MAX_NAME].strip("-")


def _needs_a_model(record: Node) -> bool:
    return bool(_text(record["prompt"])) and record["no_agent"].value != "true"


def _job(
    name: str, record: Node, config: Node, servers: Collection[str], by_id: Mapping[str, str]
) -> ImportedJob:
    job = ImportedJob(name)
    if not _needs_a_model(record):
        job.not_carried.append("the whole job, which has only a script or skills, and no prompt")
        return job
    job.keys = {"description": _text(record["name"]), "enabled": False}
    _add_schedule(job, record)
    if zone := _text(config["timezone"]):
        job.keys["timezone"] = zone
    if model := _model(record, config["model"]):
        job.keys["model"] = model
    _add_servers(job, record["enabled_toolsets"], config, servers)
    for source in _texts(record["context_from"]):
        if source == "self" or source in by_id:
            job.keys.setdefault("context_from", []).append(by_id.get(source, name))
        else:
            job.not_carried.append(f"context_from ({source}): that job is not imported")
    job.keys["prompt"] = _text(record["prompt"])
    _note_the_rest(job, record)
    return job


def _add_schedule(job: ImportedJob, record: Node) -> None:
    node = record["schedule"]
    text = _text(node["expr"]) or _text(node["run_at"]) or _text(node)
    if node["kind"].value == "interval":
        text = f"every {_text(node['minutes'])}m"
    try:
        parse_schedule(text, UTC)
        job.keys["schedule"] = text
    except ValueError as error:
        job.not_carried.append(f"schedule ({text}): {error}")
    times = _text(record["repeat"]["times"]) or _text(record["repeat"])
    if times and node["kind"].value != "once":
        job.not_carried.append(f"repeat ({times} times): the job runs until you switch it off")


def _model(record: Node, default: Node) -> dict[str, str]:
    """Return the job's model. Hermes runs one that has no provider on the default one's."""
    keys = {
        "name": _text(record["model"]) or _text(record["model_snapshot"]),
        "provider": _text(record["provider"]) or _text(record["provider_snapshot"]),
        "base_url": _text(record["base_url"]),
    }
    provider = _text(default["provider"])
    if keys["name"] and not keys["base_url"] and keys["provider"] in ("", provider):
        keys |= {"provider": provider, "base_url": _text(default["base_url"])}
    return {key: text for key, text in keys.items() if text}


def _add_servers(job: ImportedJob, toolsets: Node, config: Node, ours: Collection[str]) -> None:
    """As in Hermes, a job whose toolsets name no server gets all of them."""
    names = _texts(toolsets) or _texts(config["platform_toolsets"]["cron"])
    known = {*ours, *config["mcp_servers"].entries}
    servers = {name: name if name in known else name.removeprefix("mcp-") for name in names}
    if "no_mcp" in names:
        job.keys["mcp_servers"] = []
    elif any(server in known or server != name for name, server in servers.items()):
        job.keys["mcp_servers"] = [server for server in servers.values() if server in ours]
    if lost := [name for name in names if servers[name] not in ours and name != "no_mcp"]:
        remedy = "add MCP servers with those tools to config.yaml"
        if "mcp_servers" in job.keys:
            remedy += ", and list them in the job's `mcp_servers`"
        job.not_carried.append(f"enabled_toolsets ({', '.join(lost)}): {remedy}")


def _note_the_rest(job: ImportedJob, record: Node) -> None:
    for key, node in record.without(_CARRIED).entries.items():
        is_idle = node.value in (None, "", [], {}, "false", "null", "local")
        if is_idle or _HISTORY.fullmatch(key) or (key == "skill" and record["skills"].value):
            continue
        shown = ", ".join(_texts(node))
        if shown == "origin":
            shown = _text(record["origin"]["platform"])
        label = f"{key} ({shown:.80})" if shown else key
        remedy = _REMEDIES.get("skills" if key == "skill" else key, "there is no such key here")
        job.not_carried.append(f"{label}: {remedy}")


def _text(node: Node) -> str:
    """Return a value as text. Models that make jobs write "null" for none."""
    if not isinstance(node.value, str) or node.value.lower() in ("null", "none"):
        return ""
    return node.value.replace("\0", "").strip()


def _texts(node: Node) -> list[str]:
    return list(filter(None, map(_text, node.listed)))


def _one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)
