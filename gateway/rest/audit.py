"""The routes for the audit log: calls, changes and refusals for overload."""

from django.db.models import QuerySet
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from administration.changes import require_somewhere
from administration.listing import full_document
from administration.trials import add_test_from
from executor.audit import feed
from executor.background import polling
from executor.core.errors import Failure, invalid_input, mistake, printable
from gateway.filters import CallFilters, ChangeFilters, OverloadFilters
from gateway.rest import shapes
from gateway.rest.base import DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE, Route
from gateway.rest.openapi import PAGING, operation
from registry.identity import Identity
from registry.models import CallRecord, Change, Overload
from registry.models.audit import RUNNING

_DATE_OR_TIME = shapes.TEXT | {"description": "A date or a time, such as 2030-01-31 or 2030-01-31T09:30:00Z."}
_PERIOD = {"since": _DATE_OR_TIME, "until": _DATE_OR_TIME}
_AFTER = {"after": shapes.TEXT | {"description": "0 to start the feed, and then the last reply's `cursor`."}}


def readable_call(reader: Identity, call_id: str) -> CallRecord:
    record = CallRecord.objects.readable_by(reader).filter(id=printable(call_id, 40)).first()
    if record is None:
        raise Failure("not_found", "There is no call with that id among those that you may read.")
    return record


class Calls(Route):
    @operation(
        "list_calls",
        "List the calls that you may read, newest first. With `after`, each ended call once, in a fixed order.",
        {200: shapes.CALLS},
        query=dict.fromkeys(CallFilters.base_filters, shapes.TEXT) | _PERIOD | PAGING | _AFTER,
    )
    def get(self, request: Request) -> Response:
        calls = CallFilters(request.query_params, CallRecord.objects.readable_by(self.actor)).rows()
        if "after" in request.query_params:
            return self.feed_page(calls)
        with_owners = calls.prefetch_related("subject__owner")
        return self.paginated(
            with_owners, ("-started_at", "-sequence"), lambda call: call.document(self.actor)
        )

    def feed_page(self, calls: QuerySet[CallRecord]) -> Response:
        if "cursor" in self.request.query_params:
            raise invalid_input([mistake("cursor", "Leave it out, and send the feed's cursor as `after`.")])
        limit = self.query_number("limit", MAX_PAGE_SIZE) or DEFAULT_PAGE_SIZE
        page = feed.read_page(calls, feed.parse_cursor(self.query_text("after")), limit)
        next_page = replace_query_param(self.request.build_absolute_uri(), "after", str(page.cursor))
        body = {
            "results": [item.record.document(self.actor) for item in page.items],
            "next": next_page if page.has_more else None,
            "cursor": str(page.cursor),
        }
        warnings = page.warnings(name_calls=self.actor.may_everywhere("read_audit"))
        return Response(body | {"warnings": warnings} if warnings else body)


class OneCall(Route):
    @operation("get_call", "Read one call's record.", {200: "Call"})
    def get(self, request: Request, call_id: str) -> Response:
        record = readable_call(self.actor, call_id)
        return Response(record.document(self.actor) | polling.progress(self.actor, record))


class Cancel(Route):
    @operation("cancel_call", "Stop a long call. 202 if it has not stopped yet.", {200: "Call", 202: "Call"})
    def post(self, request: Request, call_id: str) -> Response:
        record = readable_call(self.actor, call_id)
        polling.cancel(self.actor, record)
        document = record.document(self.actor) | polling.progress(self.actor, record)
        return Response(document, 202 if record.outcome == RUNNING else 200)


class CallAsTest(Route):
    @operation("save_call_as_test", "Add this call to its tool's saved tests, in a draft.", {200: "Tool"})
    def post(self, request: Request, call_id: str) -> Response:
        saved = add_test_from(self.actor, readable_call(self.actor, call_id))
        return Response(full_document(saved.tool, saved.version))


class Changes(Route):
    @operation(
        "list_changes",
        "List changes to tools, roles, callers and keys, newest first.",
        {200: shapes.page_of("Change")},
        query=dict.fromkeys(ChangeFilters.base_filters, shapes.TEXT) | _PERIOD | PAGING,
    )
    def get(self, request: Request) -> Response:
        require_somewhere(self.actor, "read_audit", "Reading the change log")
        changes = ChangeFilters(request.query_params, Change.objects.readable_by(self.actor)).rows()
        return self.paginated(changes, ("-id",), Change.document)


class Overloads(Route):
    @operation(
        "list_overloads",
        "Count the refusals for overload by caller and minute, newest first.",
        {200: shapes.page_of("Overload")},
        query={"caller": shapes.TEXT} | _PERIOD | PAGING,
    )
    def get(self, request: Request) -> Response:
        counts = OverloadFilters(request.query_params, Overload.objects.readable_by(self.actor)).rows()
        return self.paginated(counts, ("-minute", "caller"), Overload.document)
