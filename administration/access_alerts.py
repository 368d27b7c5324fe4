"""Tells webhooks of changes of access. One change is one alert, however many things it touches."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from executor.alerts import events, outbox
from executor.alerts.outbox import MAX_LISTED, Alert
from registry.models import Change, Tool, Webhook

# Any change to one of these is a change of access.
_ACCESS_TYPES = ("role", "caller", "key", "oauth_grant", "toolset", "webhook")
TOOL_FIELDS = (
    *("enabled", "archived", "owner", "roles", "requires_auth", "requires_approval", "rules", "redact"),
    *("rate_limit", "role_rate_limits", "total_rate_limit", "quota", "store_values", "isolation", "tags"),
)
_ACCESS_FIELDS = {"tool": TOOL_FIELDS, "connection": ("owner", "writable"), "environment": ("owner",)}
_VERBS = {"create": "created", "delete": "deleted", "revoke": "revoked"}
_MAX_QUOTED = 5


class _AccessChange(NamedTuple):
    row: Change
    fields: list[str]  # Only their names leave the installation.

    def is_for(self, webhook: Webhook, own_tools: set[str]) -> bool:
        """A team hears of its role and of what it owns or has just handed over. Callers belong to no one team."""
        row, team = self.row, webhook.owner_name
        if (row.subject_type, row.subject) == ("webhook", webhook.name):
            return False
        if team is None or (row.subject_type, row.subject) == ("role", team):
            return True
        owners = [document.get("owner") for document in (row.before, row.after) if document]
        return team in owners or (row.subject_type == "tool" and row.subject in own_tools)

    def document(self) -> dict[str, Any]:
        row = self.row
        caller = (row.after or row.before).get("caller")
        facts = {"id": row.pk, "action": row.action, "type": row.subject_type, "name": row.subject}
        return facts | {"fields": self.fields} | ({"caller": caller} if caller else {})

    def phrase(self) -> str:
        row, caller = self.row, self.document().get("caller")
        subject = f"the {row.subject_type.replace('_', ' ')} {row.subject}" + (
            f" of {caller}" if caller else ""
        )
        if row.action in _VERBS:
            return f"{_VERBS[row.action]} {subject}"
        return f"changed {subject} ({', '.join(self.fields)})"


def announce(logged: Sequence[Change]) -> None:
    """Call this inside the transaction that logged them."""
    changes = [change for row in logged if (change := _as_access_change(row))]
    for webhook in outbox.listeners(events.ACCESS_CHANGED) if changes else ():
        own_tools = Tool.objects.filter(owner=webhook.owner) if webhook.owner else Tool.objects.none()
        names = set(own_tools.values_list("name", flat=True))
        if own := [change for change in changes if change.is_for(webhook, names)]:
            outbox.enqueue(webhook, _alert(own))


def _as_access_change(row: Change) -> _AccessChange | None:
    if row.subject_type not in (*_ACCESS_TYPES, *_ACCESS_FIELDS):
        return None
    before, after = row.before or {}, row.after or {}
    fields = [name for name in before | after if before.get(name) != after.get(name)]
    if row.subject_type in _ACCESS_TYPES:
        return _AccessChange(row, [] if row.action in _VERBS else fields)
    if not (before and after):
        # A new tool counts only if it is given to someone.
        is_granted = row.subject_type == "tool" and (
            after.get("roles") or after.get("requires_auth") is False
        )
        return _AccessChange(row, []) if is_granted else None
    fields = [name for name in fields if name in _ACCESS_FIELDS[row.subject_type]]
    return _AccessChange(row, fields) if fields else None


def _alert(changes: list[_AccessChange]) -> Alert:
    actor = changes[0].row.actor
    phrases = [change.phrase() for change in changes[:_MAX_QUOTED]]
    if len(changes) > _MAX_QUOTED:
        phrases.append(f"and made {len(changes) - _MAX_QUOTED:,} more changes of access")
    return Alert(
        events.ACCESS_CHANGED,
        f"{actor} {', '.join(phrases)}.",
        {
            "actor": actor,
            "count": len(changes),
            "changes": [each.document() for each in changes[:MAX_LISTED]],
        },
        url=outbox.page_url(f"/changes/{changes[0].row.pk}" if len(changes) == 1 else "/changes"),
    )
