"""Remembers the tags of the tools that each caller has called, for the rules that use `recent_tags`.

A tag is committed before its tool runs, so every server knows it before anyone can have the result. A batch, a
workflow or a program has no list of its own: it reads and adds to that of its session or its hour.
"""

import time
from collections.abc import Iterable

from executor.call.request import Call
from executor.catalog.lookup import Catalog
from executor.core.config import config
from executor.storage import vault
from executor.storage.group_commit import read, write
from registry import jsontext
from registry.identity import Identity
from registry.models import RecentTag, Tool

HOUR = 3600
# A process that has noted a tag does not write it again for this long, so each row lasts that much longer.
_SLACK_SECONDS = 60
_MAX_REMEMBERED = 20_000
_TABLE = RecentTag._meta.db_table
_READ = f"SELECT tag FROM {_TABLE} WHERE key = ? AND expires_at > ?"
_PROLONG = f"UPDATE {_TABLE} SET expires_at = ? WHERE key = ? AND expires_at > ?"

_Written = dict[tuple[str, str | None, str | None, tuple[str, ...], float], float]


def _key(identity: Identity, user_id: str | None, session_id: str | None) -> str:
    return vault.sign("recent tags", jsontext.dumps([identity.unique_scope, user_id, session_id]))


def _load_written() -> _Written | None:
    """Returns None if no rule uses the tags. Nothing is noted then."""
    return {} if Tool.objects.current().with_rules_mentioning("recent_tags").exists() else None


def stored_tags(identity: Identity, user_id: str | None, session_id: str | None) -> set[str]:
    return {tag for (tag,) in read(_READ, _key(identity, user_id, session_id), time.time())}


def seen_by(catalog: Catalog, call: Call) -> list[str]:
    """The calls listed before this one in its request count even if they have not begun, so no race decides."""
    tags = set() if call.test_run else stored_tags(call.identity, call.user_id, call.session_id)
    return sorted(tags.union(tags_within(catalog, call, call.listed_before)))


def tags_within(catalog: Catalog, call: Call, tools: Iterable[str]) -> tuple[str, ...]:
    """The tags of these tools, and of all that they can lead to."""
    tags: set[str] = set()
    for name in set(tools):
        if entry := catalog.entry(call.identity.for_nested_calls, name):
            version = entry.for_audience(call.audience).version
            for each in (entry, *catalog.reachable(call.identity, version, call.audience).values()):
                tags.update(each.tags)
    return tuple(sorted(tags))


def note(catalog: Catalog, call: Call, tags: tuple[str, ...], run_seconds: float = 0) -> None:
    """Returns once the tags are committed. Even without any, it keeps those of the call's session alive.

    The hour begins only after `run_seconds`, by when the result has arrived.
    """
    if not (tags or call.session_id) or call.test_run:
        return
    written = catalog.remember(("recent tags",), _load_written)
    if written is None:
        return
    now = time.time()
    subject = (call.identity.scope, call.user_id, call.session_id, tags, run_seconds)
    if written.get(subject, 0) > now - _SLACK_SECONDS:
        return
    lifetimes = {_key(call.identity, call.user_id, None): HOUR + run_seconds}
    if call.session_id:
        session = _key(call.identity, call.user_id, call.session_id)
        lifetimes[session] = config.session_seconds
        write(_PROLONG, now + config.session_seconds + _SLACK_SECONDS, session, now)
    if rows := [(key, tag, now + each + _SLACK_SECONDS) for key, each in lifetimes.items() for tag in tags]:
        write(
            f"INSERT INTO {_TABLE} (key, tag, expires_at) VALUES {', '.join(['(?, ?, ?)'] * len(rows))} "
            "ON CONFLICT (key, tag) DO UPDATE SET expires_at = excluded.expires_at "
            f"WHERE {_TABLE}.expires_at < excluded.expires_at",
            *(value for row in rows for value in row),
        )
    if len(written) >= _MAX_REMEMBERED:
        written.clear()
    written[subject] = now
