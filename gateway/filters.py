"""Filters over the audit log, the same for the API and the browser."""

from datetime import UTC, datetime
from typing import Any

import django_filters
from django import forms
from django.db.models import QuerySet

from executor.core.errors import invalid_input, mistake
from registry.models import CallRecord, Change
from registry.models.audit import NOT_ERRORS


class _MomentField(forms.DateTimeField):
    default_error_messages = {
        "invalid": "Must be a date or a time, such as 2030-01-31 or 2030-01-31T09:30:00Z."
    }

    def to_python(self, value: Any) -> datetime | None:
        # In an address that nobody escaped, the + of a time zone arrives as a space.
        moment = super().to_python(value.replace(" ", "+") if value and "T" in value else value)
        try:
            return moment and moment.astimezone(UTC)
        except OverflowError:
            raise forms.ValidationError(self.error_messages["invalid"]) from None


class _Moment(django_filters.Filter):  # type: ignore[misc]
    field_class = _MomentField


class _Filters(django_filters.FilterSet):  # type: ignore[misc]
    def rows(self) -> QuerySet[Any]:
        if not self.is_valid():
            raise invalid_input([mistake(name, " ".join(errors)) for name, errors in self.errors.items()])
        rows: QuerySet[Any] = self.qs
        return rows


class CallFilters(_Filters):
    outcome = django_filters.CharFilter(method="with_outcome")
    parent_id = django_filters.CharFilter(method="with_parent")
    user_id = django_filters.CharFilter(method="with_label")
    session_id = django_filters.CharFilter(method="with_label")
    since = _Moment("started_at", "gte")
    until = _Moment("started_at", "lt")

    class Meta:
        model = CallRecord
        fields = ("tool", "caller", "request_id", "door")

    def with_label(self, calls: QuerySet[CallRecord], name: str, label: str) -> QuerySet[CallRecord]:
        return calls.filter(**{name: label, f"{name}__gt": ""})  # The condition of its index.

    def with_parent(self, calls: QuerySet[CallRecord], name: str, parent_id: str) -> QuerySet[CallRecord]:
        return calls.filter(door="nested", parent_id=parent_id)

    def with_outcome(self, calls: QuerySet[CallRecord], name: str, outcome: str) -> QuerySet[CallRecord]:
        if outcome == "error":
            return calls.exclude(outcome__in=NOT_ERRORS)
        return calls.filter(outcome=outcome)


class ChangeFilters(_Filters):
    since = _Moment("at", "gte")
    until = _Moment("at", "lt")

    class Meta:
        model = Change
        fields = ("actor", "action", "subject_type", "subject")
