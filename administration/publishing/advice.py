"""Advice on what a model will read. It never refuses a definition."""

import re

from executor.catalog.declarations import ToolDeclaration
from executor.catalog.lookup import current_catalog
from executor.catalog.search import search
from executor.catalog.search_terms import PARTIAL, terms
from executor.kinds import KINDS
from registry.definitions import Definition, Plan
from registry.identity import Identity

_TELLS_RESULT = re.compile(r"\b(return|result|give|yield|list|answer|output|respon)", re.IGNORECASE)
_TELLS_FAILURE = re.compile(
    r"\b(fail|error|raise|not[ _]found|unknown|missing|invalid|if no|unless)", re.IGNORECASE
)


def _words(text: str) -> set[str]:
    return {term for term in terms(text) if term[0] != PARTIAL}


def advise(author: Identity, name: str, definition: Definition, plan: Plan) -> list[str]:
    offer = ToolDeclaration(name, definition)
    text, words, advice = offer.description, _words(offer.description), []
    if len(words - _words(name)) < 2:
        advice.append(
            "The description is vague: it says little more than the name. Say what the tool does, and when to use it."
        )
    properties = offer.parameters.get("properties", {})
    if bare := [
        key
        for key, schema in properties.items()
        if not (isinstance(schema, dict) and schema.get("description"))
    ]:
        advice.append(
            f"These parameters have no description: {', '.join(bare[:20])}. Say what each means, with an example."
        )
    if text.isascii():  # The two checks below know only English.
        if definition.returns is None and not _TELLS_RESULT.search(text):
            advice.append(
                "Nothing describes the result. Say what the tool returns, or give a returns schema."
            )
        can_fail = KINDS[definition.kind].is_expected_to_fail(definition.spec)
        if can_fail and not _TELLS_FAILURE.search(text):
            advice.append("Nothing says when it fails. Say so, and what the model should do then.")
    writers = [
        tool
        for tool in plan.tools
        if (entry := current_catalog().entry_ignoring_access(tool)) and entry.version.writes
    ]
    if writers and definition.effect == "read":
        advice.append(
            f"Its effect is read, but it can call {writers[0]}, which writes. Clients will think it harmless."
        )
    for other in search(current_catalog(), author, text, 3) if words else ():
        theirs = _words(other.description)
        if other.name != name and len(words & theirs) >= 0.75 * len(words | theirs):
            advice.append(
                f"This is a near-duplicate of {other.name}. Say in each description when to use which."
            )
    return advice
