"""Which callers and users run a canary's version."""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

from executor.catalog.compiled import CompiledVersion


class Audience(NamedTuple):
    """A caller and the user that it acts for, who stay on one version."""

    caller: str
    user_id: str | None

    def percentile(self, salt: str) -> int:
        """A number from 0 to 99 that is the same on every server."""
        text = ascii((salt, self.caller, self.user_id or ""))
        return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) % 100


@dataclass(frozen=True)
class RunningCanary:
    id: int
    version: CompiledVersion
    baseline: CompiledVersion
    percent: int

    def includes(self, audience: Audience) -> bool:
        """Raising the percentage only adds. The digest keeps the same people from being first every time."""
        return audience.percentile(self.version.digest) < self.percent


class CanarySide(NamedTuple):
    """The side of a canary's comparison on which a call counts."""

    canary_id: int
    is_new: bool
