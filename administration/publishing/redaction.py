"""The checks of a `redact` policy, and a way to try one before it is saved."""

from typing import Any

from administration.publishing import documents
from executor.core.errors import Detail, invalid_definition, mistake, printable
from executor.redaction import paths
from executor.redaction.redactor import Redactor, compiled, finder_for
from executor.schemas.builders import record
from registry.redaction import RedactionPolicy


def redaction_mistakes(redact: dict[str, Any]) -> list[Detail]:
    """The field must be well formed. Its roles are not looked up here."""
    mistakes = []
    for index, path in enumerate(redact.get("paths", ())):
        if problem := paths.problem_with(path):
            mistakes.append(mistake(f"redact.paths[{index}]", f"'{printable(path, 80)}': {problem}"))
    for index, pattern in enumerate(redact.get("patterns", ())):
        try:
            finder_for(pattern)
        except ValueError as error:
            mistakes.append(mistake(f"redact.patterns[{index}]", f"'{printable(pattern, 80)}': {error}"))
    return mistakes


def redact_sample(redact: dict[str, Any], result: Any) -> Any:
    """Return what a caller who is not exempt would get for this result. Raises what saving the field would."""
    schema = record({"redact": documents.POLICY_FIELDS["redact"]})
    if mistakes := documents.mistakes_in({"redact": redact}, schema) or redaction_mistakes(redact):
        raise invalid_definition(mistakes)
    return Redactor(compiled(RedactionPolicy.from_document(redact) or RedactionPolicy())).result(result)
