"""Filters for the audit log, shared by the API, the pages and the command line."""

from datetime import UTC, datetime
from typing import Any

import django_filters
from django import forms
from django.db.models import QuerySet

from executor.core.errors import invalid_input, mistake
from registry.models import CallRecord, Change, Overload
from registry.models.audit import NOT_ERRORS


class _UtcDateTimeField(forms.DateTimeField):
    default_error_messages = {
        "invalid": "Must be a date or a time, such as 2030-01-31 or 2030-01-31T09:30:00Z."
    }

    def to_python(self, value: Any) -> datetime | None:
        if value and "T" in value:
            # In a URL that was not escaped, the + of a time zone arrives as a space.
            value = value.replace(" ", "+")
        parsed = super().to_python(value)
        try:
            return parsed.astimezone(UTC) if parsed else None
        except OverflowError:
            raise forms.ValidationError(self.error_messages["invalid"]) from None


class _UtcDateTimeFilter(django_filters.Filter):  # type: ignore[misc]
    field_class = _UtcDateTimeField


class Filters(django_filters.FilterSet):  # type: ignore[misc]
    def rows(self) -> QuerySet[Any]:
        """Returns the matching rows, or raises a Failure that names each invalid filter."""
        if not self.is_valid():
            raise invalid_input([mistake(name, " ".join(errors)) for name, errors in self.errors.items()])
        rows: QuerySet[Any] = self.qs
        return rows


class CallFilters(Filters):
    outcome = django_filters.CharFilter(method="with_outcome")
    parent_id = django_filters.CharFilter(method="with_parent")
    user_id = django_filters.CharFilter(method="with_label")
    session_id = django_filters.CharFilter(method="with_label")
    client = django_filters.CharFilter(method="with_label")
    since = _UtcDateTimeFilter("started_at", "gte")
    until = _UtcDateTimeFilter("started_at", "lt")

    class Meta:
        model = CallRecord
        fields = ("tool", "caller", "request_id", "door")

    def with_label(self, calls: QuerySet[CallRecord], name: str, label: str) -> QuerySet[CallRecord]:
        # The column's index is partial, and the database uses it only if the query repeats its condition.
        return calls.filter(**{name: label, f"{name}__gt": ""})

    def with_parent(self, calls: QuerySet[CallRecord], name: str, parent_id: str) -> QuerySet[CallRecord]:
        return calls.filter(door="nested", parent_id=parent_id)

    def with_outcome(self, calls: QuerySet[CallRecord], name: str, outcome: str) -> QuerySet[CallRecord]:
        if outcome == "error":
            return calls.exclude(outcome__in=NOT_ERRORS)
        return calls.filter(outcome=outcome)


class ChangeFilters(Filters):
    since = _UtcDateTimeFilter("at", "gte")
    until = _UtcDateTimeFilter("at", "lt")

    class Meta:
        model = Change
        fields = ("actor", "action", "subject_type", "subject")


class OverloadFilters(Filters):
    since = _UtcDateTimeFilter("minute", "gte")
    until = _UtcDateTimeFilter("minute", "lt")

    class Meta:
        model = Overload
        fields = ("caller",)
