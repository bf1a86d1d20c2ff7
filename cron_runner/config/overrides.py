"""What the command line changes in a job."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal


@dataclass(frozen=True)
class Overrides:
    model: str | None = None
    base_url: str | None = None
    spend_limits: Mapping[str, Decimal] = field(default_factory=dict)
