"""The store's tables, and the migration from each earlier format.

Times are seconds since the epoch, and amounts are text, so that they stay exact.
"""

from cron_runner.store.engine import Engine, StoreError

FORMAT_VERSION = 2

_TIME = "DOUBLE PRECISION NOT NULL"

_COLUMNS = {
    "cron_runner": "format_version INTEGER",
    "charges": f"""
        id {{serial_key}}, at {_TIME}, kind TEXT NOT NULL, job TEXT NOT NULL, chain TEXT NOT NULL,
        server TEXT NOT NULL, cost TEXT NOT NULL, usd TEXT, run_id TEXT, seq BIGINT,
        item TEXT""",
    "tallies": f"key TEXT PRIMARY KEY, tally TEXT NOT NULL, ends_at {_TIME}",
    "spenders": f"""
        job TEXT, server TEXT, unit TEXT NOT NULL, first_at {_TIME}, last_at {_TIME},
        PRIMARY KEY (job, server)""",
    "log_positions": """
        host TEXT, file TEXT, position BIGINT NOT NULL, checksum BIGINT NOT NULL,
        newest_charge BIGINT NOT NULL, PRIMARY KEY (host, file)""",
    "runs": f"""
        run_id TEXT PRIMARY KEY, job TEXT NOT NULL, chain TEXT NOT NULL, continues TEXT UNIQUE,
        started_at {_TIME}, status TEXT NOT NULL, spend TEXT, answer TEXT""",
    "schedules": f"""
        job TEXT PRIMARY KEY, schedule TEXT NOT NULL, owed_since {_TIME},
        handled_through {_TIME}""",
    "slots": "job TEXT, slot DOUBLE PRECISION, PRIMARY KEY (job, slot)",
    "pauses": "job TEXT PRIMARY KEY, reason TEXT NOT NULL",
    "failures": "job TEXT PRIMARY KEY, in_a_row INTEGER NOT NULL",
    "items": f"""
        batch TEXT NOT NULL, key TEXT, name TEXT NOT NULL, run_id TEXT, at {_TIME},
        status TEXT NOT NULL, error TEXT, PRIMARY KEY (run_id, key)""",
    "item_calls": """
        run_id TEXT, item TEXT, call_id TEXT, name TEXT NOT NULL, fingerprint TEXT NOT NULL,
        step TEXT, is_paid INTEGER NOT NULL, is_unknown INTEGER NOT NULL,
        PRIMARY KEY (run_id, item, call_id)""",
    "refusals": """
        job TEXT, server TEXT, reason TEXT, total BIGINT NOT NULL,
        PRIMARY KEY (job, server, reason)""",
    "marks": "key TEXT PRIMARY KEY",
    "settings": "key TEXT PRIMARY KEY, value TEXT NOT NULL",
}
_INDEXES = [
    "INDEX IF NOT EXISTS charges_by_time ON charges (at)",
    "INDEX IF NOT EXISTS charges_by_chain ON charges (chain)",
    "INDEX IF NOT EXISTS charges_by_item ON charges (run_id, item) WHERE item IS NOT NULL",
    "INDEX IF NOT EXISTS items_by_batch ON items (batch, key, status)",
    "INDEX IF NOT EXISTS runs_by_job ON runs (job, started_at)",
    "INDEX IF NOT EXISTS good_runs ON runs (job, started_at) WHERE status IN ('ok', 'skipped')",
    "INDEX IF NOT EXISTS live_runs ON runs (chain) WHERE status = 'running'",
]
# Each goes to the next format, apart from its new tables and indexes.
_MIGRATIONS = {
    1: [
        "ALTER TABLE charges ADD COLUMN run_id TEXT",
        "ALTER TABLE charges ADD COLUMN seq BIGINT",
        "ALTER TABLE charges ADD COLUMN item TEXT",
        "DROP TABLE tallies",  # only sums of charges, which are made again
    ]
}


def is_current(engine: Engine) -> bool:
    """Whether the store has this format, and all of its tables. It takes no lock."""
    return _version(engine) == FORMAT_VERSION and engine.tables() >= _COLUMNS.keys()


def make_current(engine: Engine) -> None:
    """Migrate the store, and create what it lacks. Call this in a transaction."""
    if is_current(engine):  # another process was first
        return
    for version in range(_version(engine) or FORMAT_VERSION, FORMAT_VERSION):
        for statement in _MIGRATIONS[version]:
            engine.execute(statement)
    for table, columns in _COLUMNS.items():
        columns = columns.format(serial_key=engine.serial_key)
        engine.execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
    for index in _INDEXES:
        engine.execute(f"CREATE {index}")
    for table in "cron_runner", "log_positions", "tallies":  # so the log refills a lost table
        engine.execute(f"DELETE FROM {table}")
    engine.execute("INSERT INTO cron_runner VALUES (?)", [FORMAT_VERSION])


def _version(engine: Engine) -> int | None:
    if "cron_runner" not in engine.tables():
        return None
    versions: list[int] = [row[0] for row in engine.execute("SELECT * FROM cron_runner")]
    if versions and versions[0] > FORMAT_VERSION:
        raise StoreError(
            f"the store ({engine.name}) has format {versions[0]}, and this release reads "
            f"{FORMAT_VERSION}; upgrade cron-runner"
        )
    return versions[0] if versions else None
