"""Asks before a form's change breaks something. The change is undone, and made again once it is confirmed."""

from collections.abc import Sequence

from cryptography.fernet import InvalidToken
from django.http import HttpRequest, QueryDict

from admin_ui.forms.edit_conflicts import fingerprint
from administration.changes import Consequence, Severity
from executor.core.errors import Failure
from executor.storage import vault
from registry.identity import Identity


class NeedsConfirmation(Failure):
    """parts/failure.html shows this as a question, so a view handles it as it does any refusal."""

    def __init__(self, consequences: Sequence[Consequence], sealed_form: str) -> None:
        super().__init__("conflict", "Nothing was done yet: this may break something.")
        self.status = 200
        self.consequences = consequences
        self.token = _token_for(consequences)
        self.sealed_form = sealed_form


def _token_for(consequences: Sequence[Consequence]) -> str:
    """Identifies what was confirmed, so that a person is asked again if there is more by then."""
    return fingerprint([[each.subject, each.from_traffic or each.message] for each in consequences])


class Confirmation:
    """Stops one request's change before it is committed, unless the person has confirmed what it breaks."""

    def __init__(self, request: HttpRequest, actor: Identity) -> None:
        """If the request answers a question, this puts the form that led to it in place of its own."""
        self.request = request
        self.owner = [actor.unique_scope, request.path]
        self.severities = {Severity.BREAKS, Severity.SETS_DRAFT_ASIDE}
        self.token = request.POST.get("confirmed")
        if sealed_form := request.POST.get("sealed_form"):
            request.POST = self._unseal(sealed_form)  # type: ignore[assignment]

    def __call__(self, consequences: Sequence[Consequence]) -> None:
        serious = [consequence for consequence in consequences if consequence.severity in self.severities]
        if serious and _token_for(serious) != self.token:
            # The form is encrypted, since it may hold a password.
            raise NeedsConfirmation(
                serious, vault.encrypt_json([self.owner, dict(self.request.POST.lists())])
            )

    def _unseal(self, sealed_form: str) -> QueryDict:
        try:
            owner, fields = vault.decrypt_json(sealed_form)
        except (InvalidToken, ValueError, TypeError):
            owner = None
        if owner != self.owner:
            raise Failure("bad_request", "Nothing was done: this question was not put to you. Start again.")
        form = QueryDict(mutable=True)
        for name, values in fields.items():
            form.setlist(name, values)
        return form
