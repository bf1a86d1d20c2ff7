"""Serves the `demo` provider's model for the length of a run."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from cron_runner.config.resolve.model import Model


@contextmanager
def reachable(model: Model) -> Iterator[Model]:
    """Yield the model at the address that answers. Only the demo's is not known beforehand."""
    if model.provider != "demo" or model.entry.base_url:
        yield model
        return
    from cron_runner.demo.model import serving  # no other run needs http.server

    with serving() as url:
        yield replace(model, base_url=url)
