"""The state of each run, and the answers that later runs build on."""

from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from cron_runner.store.database import Store

RUNNING = "running"
GOOD = ("ok", "skipped")
"""A run that began and was then skipped had nothing to do."""
MAX_ANSWER_LENGTH = 100_000


class RunState(Struct, frozen=True):
    run_id: str
    job: str
    chain: str
    started_at: float
    status: str
    spend: str | None
    """In words, for `list`."""
    answer: str | None

    @property
    def started(self) -> datetime:
        return datetime.fromtimestamp(self.started_at, UTC)


def begin(store: Store, run_id: str, job: str, continues: str | None, now: datetime) -> None:
    """Mark a run as running, unless the store knows it. It joins the chain that it continues."""
    store.run(
        "INSERT INTO runs (run_id, job, chain, continues, started_at, status) "
        "VALUES (?, ?, coalesce((SELECT chain FROM runs WHERE run_id = ?), ?), ?, ?, ?) "
        "ON CONFLICT DO NOTHING",
        *(run_id, job, continues, continues or run_id, continues, now.timestamp(), RUNNING),
    )


def finish(store: Store, run_id: str, status: str, spend: str, answer: str | None) -> None:
    """Save the final status of a run that is marked running. `spend` is in words."""
    kept = answer and answer[:MAX_ANSWER_LENGTH].replace("\0", "")
    store.run(
        "UPDATE runs SET status = ?, spend = ?, answer = ? WHERE run_id = ? AND status = ?",
        *(status, spend, kept, run_id, RUNNING),
    )


def starting_with(store: Store, prefix: str) -> list[RunState]:
    return _select(store, "run_id >= ? AND run_id < ? LIMIT 5", prefix, f"{prefix}z")


def chain_of(store: Store, run_id: str) -> str:
    return str(store.value("SELECT chain FROM runs WHERE run_id = ?", run_id) or run_id)


def continuation_of(store: Store, run_id: str) -> str | None:
    successor: str | None = store.value("SELECT run_id FROM runs WHERE continues = ?", run_id)
    return successor


def predecessor_of(store: Store, run_id: str) -> str | None:
    predecessor: str | None = store.value("SELECT continues FROM runs WHERE run_id = ?", run_id)
    return predecessor


def latest(store: Store, job: str) -> RunState | None:
    """Return a job's latest run. One whose host died without ending it is `interrupted`."""
    run = _newest(store, job)
    return replace(run, status="interrupted") if run and _has_vanished(store, run) else run


def vanished_before(store: Store, job: str, run_id: str) -> RunState | None:
    """Return the job's run before this one, if its host died without ending it."""
    run = _newest(store, job, besides=run_id)
    return run if run and _has_vanished(store, run) else None


def _newest(store: Store, job: str, besides: str = "") -> RunState | None:
    found = _select(store, "job = ? AND run_id <> ? ORDER BY started_at DESC LIMIT 1", job, besides)
    return found[0] if found else None


def _has_vanished(store: Store, run: RunState) -> bool:
    if run.status != RUNNING or store.alive_among([run.run_id]):
        return False
    [again] = _select(store, "run_id = ?", run.run_id)  # it may have ended just now
    return again.status == RUNNING


def last_success(store: Store, job: str) -> datetime | None:
    """Return when the job's latest good run started."""
    sql = f"SELECT max(started_at) FROM runs WHERE job = ? AND status IN {GOOD}"
    started_at = store.value(sql, job)
    return datetime.fromtimestamp(started_at, UTC) if started_at else None


def live_chains(store: Store) -> set[str]:
    """Return the chains that have a run going on, on a host that is still there."""
    chains = dict(store.rows("SELECT run_id, chain FROM runs WHERE status = 'running'"))
    return {chains[run_id] for run_id in store.alive_among(chains)}


def last_answers(store: Store, job: str, count: int) -> list[RunState]:
    """Return the latest good or refused runs that gave an answer, newest first."""
    return _select(
        store, "job = ? AND answer IS NOT NULL ORDER BY started_at DESC LIMIT ?", job, count
    )


def forget_answer(store: Store, run_id: str) -> None:
    store.run("UPDATE runs SET answer = NULL WHERE run_id = ?", run_id)


def _select(store: Store, condition: str, *parameters: object) -> list[RunState]:
    columns = "run_id, job, chain, started_at, status, spend, answer"
    rows = store.rows(f"SELECT {columns} FROM runs WHERE {condition}", *parameters)
    return [RunState(*row) for row in rows]
