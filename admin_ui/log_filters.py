"""The filters of the audit log's pages: those of the API, looser names, and the rows behind a chart's figure."""

from dataclasses import dataclass
from typing import Any

import django_filters
from django.db.models import Q, QuerySet, TextField
from django.db.models.functions import Cast

from admin_ui.suggestions import SOURCES, tools_shown_to
from administration.monitoring.traffic import monitored_tools
from gateway.filters import CallFilters, ChangeFilters, Filters
from registry import jsontext
from registry.models import Caller, Change, Tool
from registry.models.audit import CallQuerySet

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

    @property
    def known_tools(self) -> QuerySet[Tool]:
        """No filter may tell a caller that a tool exists, after the call to it was answered that it does not."""
        return tools_shown_to(self.request.actor)

    def with_name(self, calls: CallQuerySet, column: str, text: str) -> CallQuerySet:
        """Text that is nobody's name finds those whose names contain it. The log itself is too long to search."""
        named = SOURCES[column](self.request.actor).filter(name=text)
        if named.exists() or self.queryset.filter(**{column: text}).exists():
            return calls.filter(**{column: text})
        registry = self.known_tools if column == "tool" else Caller.objects.all()
        return calls.filter(**{f"{column}__in": registry.filter(name__icontains=text).values("name")})

    def with_owners(self, calls: CallQuerySet, name: str, roles: str) -> CallQuerySet:
        monitored = monitored_tools(self.request.actor)
        tools = Tool.objects.all() if monitored is None else monitored
        return calls.filter(subject__in=tools.filter(owner__name__in=roles.replace(",", " ").split()))

    def counted_as(self, calls: CallQuerySet, name: str, figure: str) -> CallQuerySet:
        traffic = calls.traffic()
        return {"calls": traffic, "errors": traffic.failed(), "cached": traffic.filter(cached=True)}[figure]

    def with_known_tool(self, calls: CallQuerySet, name: str, answer: str) -> CallQuerySet:
        reads_all = self.request.actor.may_everywhere("read_audit")
        is_known = Q(subject__isnull=False) if reads_all else Q(subject__in=self.known_tools)
        return calls.filter(is_known if answer == "yes" else ~is_known)


class PageChangeFilters(ChangeFilters):
    subject = django_filters.CharFilter(method="with_subject")
    actor = django_filters.CharFilter(method="with_name")

    def with_name(self, changes: QuerySet[Change], column: str, text: str) -> QuerySet[Change]:
        is_exact = self.queryset.filter(**{column: text}).exists()
        return changes.filter(**{column if is_exact else f"{column}__icontains": text})

    def with_subject(self, changes: QuerySet[Change], column: str, text: str) -> QuerySet[Change]:
        """A key or a grant is logged under its id, but its changes belong with its caller's, even if that is gone."""
        whose = f'"caller":{jsontext.dumps(text)},'
        of_keys = Q(subject_type="key", after_text__contains=whose)
        changes = changes.alias(
            after_text=Cast("after", TextField()), before_text=Cast("before", TextField())
        )
        of_grants = Q(subject_type="oauth_grant") & (
            Q(after_text__contains=whose) | Q(before_text__contains=whose)
        )
        return self.with_name(changes, column, text) | changes.filter(of_keys | of_grants)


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
