"""Says what an entry of the change log changed, field by field, from what to what."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from administration.import_export.diffs import line_diff
from executor.core.errors import printable
from registry import jsontext
from registry.models import Change
from registry.models.audit import PART_OF

# These only repeat the subject or another field.
_REDUNDANT_FIELDS = ("name", "id", "version", "state", "derived", PART_OF)
_NESTED_FIELDS = (
    "spec",
    "cache",
    "role_rate_limits",
    "redact",
    "secret_headers",
    "secret_query",
    "oauth2",
    "canary",
)
_LEADING_FIELDS = ("reason", "published_version", "draft_version", "archived", "caller")
_MAX_SHORT_TEXT = 60
_MAX_PHRASES = 4


@dataclass(frozen=True)
class FieldChange:
    name: str
    before: Any
    after: Any

    @property
    def is_long(self) -> bool:
        """Whether it is better shown as a diff of its lines."""
        return any(
            "\n" in _text(value) or len(_text(value)) > _MAX_SHORT_TEXT for value in (self.before, self.after)
        )

    @property
    def before_text(self) -> str:
        return _text(self.before)

    @property
    def after_text(self) -> str:
        return _text(self.after)

    @property
    def diff(self) -> str:
        before, after = (
            "\n".join(each) if _is_list_of_names(each) else each for each in (self.before, self.after)
        )
        return line_diff(before, after)

    @property
    def phrase(self) -> str:
        if self.name == "reason" and self.before is None:
            return printable(self.after_text, 300)
        if _is_list_of_names(self.before) and _is_list_of_names(self.after):
            added = [name for name in self.after if name not in self.before]
            removed = [name for name in self.before if name not in self.after]
            parts = [
                f"{verb} {', '.join(names)}"
                for verb, names in (("added", added), ("removed", removed))
                if names
            ]
            if parts:
                return printable(f"{self.name}: {' and '.join(parts)}", 200)
        return (
            f"{self.name} changed" if self.is_long else f"{self.name}: {self.before_text} → {self.after_text}"
        )


def _is_list_of_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _text(value: Any) -> str:
    if value in (None, "", [], {}):
        return "none"
    if _is_list_of_names(value):
        return ", ".join(value)
    return value if isinstance(value, str) else jsontext.dumps(value)


def _asked_of_many(change: Change) -> list[FieldChange]:
    """Returns what was asked of many tools. A field of the policy counts even if it was set to none."""
    asked = {name: value for name, value in change.after.items() if value and name not in ("names", "policy")}
    return [
        FieldChange(name, None, value) for name, value in (asked | change.after.get("policy", {})).items()
    ]


def field_changes(change: Change) -> list[FieldChange]:
    if change.subject_type == "tools" and not change.unreadable:
        return [*_asked_of_many(change), FieldChange("tools", None, change.after.get("names"))]
    changes = _compare(change.before or {}, change.after or {}, "")
    shown = [each for each in changes if each.name not in _REDUNDANT_FIELDS]
    return sorted(shown, key=lambda each: each.name not in _LEADING_FIELDS)


def _compare(before: dict[str, Any], after: dict[str, Any], prefix: str) -> Iterator[FieldChange]:
    for name in before | after:
        old, new = before.get(name), after.get(name)
        if (
            name in _NESTED_FIELDS
            and not prefix
            and all(isinstance(each, dict | None) for each in (old, new))
        ):
            yield from _compare(old or {}, new or {}, f"{name}.")
        elif not jsontext.same(old, new) and (_text(old), _text(new)) != ("none", "none"):
            yield FieldChange(prefix + name, old, new)


def summary(change: Change) -> str:
    """Returns one line for the list. What was created or deleted is not spelt out there."""
    if change.unreadable:
        return "unreadable"
    document = change.after or change.before or {}
    context = (
        [f"version {document['version']}"] if change.subject_type == "tool" and "version" in document else []
    )
    if "caller" in document:
        context.append(f"for {document['caller']}")
    if PART_OF in document:
        context.append(f"part of change {document[PART_OF]}")
    if change.subject_type == "tools":
        return printable("; ".join(f"{each.name}: {each.after_text}" for each in _asked_of_many(change)), 300)
    if change.before is None or change.after is None:
        return "; ".join(context)
    phrases = [each.phrase for each in field_changes(change)]
    if len(phrases) > _MAX_PHRASES:
        phrases[_MAX_PHRASES:] = [f"{len(phrases) - _MAX_PHRASES} more"]
    return "; ".join(context + phrases)
