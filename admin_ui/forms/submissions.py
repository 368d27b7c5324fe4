"""Lets a form act once, however often a double click or a reload sends it."""

import time
from collections.abc import Callable

from django.contrib import messages
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import redirect

from executor.audit import leases
from executor.call.ids import new_id
from executor.core.errors import Failure
from executor.guards import idempotency
from executor.storage import vault
from executor.storage.group_commit import release_connection
from registry import jsontext
from registry.identity import Identity

SUBMISSION_FIELD = "submission"
_DONE = "TOOLCRIB_DONE"  # The key in `request.META` of what `note_done` was told.
_MAX_WAIT_SECONDS = 60


def note_done(request: HttpRequest, message: str, tags: str = "") -> None:
    """A view calls this once it has acted. A repeat of the form then gets this message, and does nothing."""
    request.META[_DONE] = {"message": message, "tags": tags}


def report_done(request: HttpRequest, message: str, tags: str = "") -> None:
    """Like `note_done`, and shows the message on the next page."""
    note_done(request, message, tags)
    messages.success(request, message, extra_tags=tags)


def act_once(request: HttpRequest, actor: Identity, view: Callable[[], HttpResponseBase]) -> HttpResponseBase:
    """Runs the view, unless this very form, with the same values, has already been acted on."""
    if SUBMISSION_FIELD not in request.POST:
        return view()
    # The CSRF token is left out, because every page that loads in another tab replaces it.
    fields = sorted(field for field in request.POST.lists() if field[0] != "csrfmiddlewaretoken")
    key = "form:" + vault.sign("form", jsontext.dumps([request.path, fields]))
    attempt = new_id()
    if earlier := _claim(actor, key, attempt):
        return _repeat(request, **earlier.document)
    try:
        response = view()
        if done := request.META.get(_DONE):
            done |= {"location": response.get("Location", request.get_full_path())}
            idempotency.settle(attempt, idempotency.Stored(done, response.status_code, []))
        return response
    finally:
        leases.release(attempt)
        if _DONE not in request.META:
            idempotency.release(attempt)


def _claim(actor: Identity, key: str, attempt: str) -> idempotency.Stored | None:
    """After a double click the browser shows only the second reply, so that must wait for the first."""
    release_connection()
    give_up_at = time.monotonic() + _MAX_WAIT_SECONDS
    while True:
        try:
            return idempotency.claim(actor, key, attempt)
        except Failure as failure:
            if failure.code != "in_progress" or time.monotonic() > give_up_at:
                message = "This form was sent before, and what came of it is not known yet. Look before you repeat it."
                raise Failure("conflict", message) from None
        time.sleep(0.1)


def _repeat(request: HttpRequest, message: str, tags: str, location: str) -> HttpResponseBase:
    list(messages.get_messages(request))  # Reading them drops the first reply's, which was never shown.
    messages.success(request, f"{message} The form was sent again, which did nothing more.", extra_tags=tags)
    return redirect(location)
