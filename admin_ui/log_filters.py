"""The filters of the audit log's pages: those of the API, looser names, and the rows behind a chart's figure."""

from dataclasses import dataclass
from typing import Any

import django_filters
from django.db.models import Model, Q, QuerySet, TextField
from django.db.models.functions import Cast

from gateway.filters import CallFilters, ChangeFilters, Filters
from registry import jsontext
from registry.models import Caller, CallRecord, Change, Tool
from registry.models.audit import CallQuerySet

_REGISTRIES: dict[str, type[Model]] = {"tool": Tool, "caller": Caller}
_LABELS = {
    "user_id": "User",
    "session_id": "Session",
    "request_id": "Request id",
    "parent_id": "Made by the call",
    "owner": "Tools owned by",
    "counted": "In the charts as",
    "known": "Tool existed",
    "subject_type": "Type",
}
_SUGGESTIONS = {
    "tool": "tool",
    "caller": "caller",
    "actor": "caller",
    "subject": "caller-connection-role-tool",
}


class PageCallFilters(CallFilters):
    tool = django_filters.CharFilter(method="with_name")
    caller = django_filters.CharFilter(method="with_name")
    owner = django_filters.CharFilter(method="with_owners")
    counted = django_filters.ChoiceFilter(
        method="counted_as", choices=[(figure, figure) for figure in ("calls", "errors", "cached")]
    )
    known = django_filters.ChoiceFilter(method="with_known_tool", choices=[("yes", "yes"), ("no", "no")])

    def with_name(self, calls: CallQuerySet, column: str, text: str) -> CallQuerySet:
        """Text that is nobody's name finds those whose names contain it. The log itself is too long to search."""
        registry = _REGISTRIES[column]._default_manager
        if registry.filter(name=text).exists() or CallRecord.objects.filter(**{column: text}).exists():
            return calls.filter(**{column: text})
        return calls.filter(**{f"{column}__in": registry.filter(name__icontains=text).values("name")})

    def with_owners(self, calls: CallQuerySet, name: str, roles: str) -> CallQuerySet:
        return calls.filter(subject__in=Tool.objects.filter(owner__name__in=roles.replace(",", " ").split()))

    def counted_as(self, calls: CallQuerySet, name: str, figure: str) -> CallQuerySet:
        traffic = calls.traffic()
        return {"calls": traffic, "errors": traffic.failed(), "cached": traffic.filter(cached=True)}[figure]

    def with_known_tool(self, calls: CallQuerySet, name: str, answer: str) -> CallQuerySet:
        return calls.filter(subject__isnull=answer == "no")


class PageChangeFilters(ChangeFilters):
    subject = django_filters.CharFilter(method="with_subject")
    actor = django_filters.CharFilter(method="with_name")

    def with_name(self, changes: QuerySet[Change], column: str, text: str) -> QuerySet[Change]:
        is_exact = Change.objects.filter(**{column: text}).exists()
        return changes.filter(**{column if is_exact else f"{column}__icontains": text})

    def with_subject(self, changes: QuerySet[Change], column: str, text: str) -> QuerySet[Change]:
        """A key is logged under its id, but its changes belong with its caller's, even once both are deleted."""
        of_keys = Q(subject_type="key", after_text__contains=f'"caller":{jsontext.dumps(text)},')
        changes = changes.alias(after_text=Cast("after", TextField()))
        return self.with_name(changes, column, text) | changes.filter(of_keys)


@dataclass(frozen=True)
class FilterField:
    name: str
    label: str
    value: str
    choices: list[str]
    suggests: str


def filter_context(filters: Filters, always_shown: tuple[str, ...]) -> dict[str, Any]:
    """Returns what audit/filters.html shows: the usual fields, and any other filter that is applied."""
    names = [name for name in filters.filters if filters.data.get(name) and name not in ("since", "until")]
    fields = [
        FilterField(
            name,
            _LABELS.get(name, name.title()),
            filters.data.get(name, ""),
            [choice for choice, _ in filters.filters[name].extra.get("choices", ())],
            _SUGGESTIONS.get(name, ""),
        )
        for name in dict.fromkeys([*always_shown, *names])
    ]
    filters.is_valid()
    # These are the times as the server understood them, whatever form they were written in.
    times = {
        name: moment.isoformat()
        for name in ("since", "until")
        if (moment := filters.form.cleaned_data.get(name))
    }
    return {"filter_fields": fields, "times": times}
