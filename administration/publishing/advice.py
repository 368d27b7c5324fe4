"""Advice for an author on the descriptions that a model will read. It never refuses a definition."""

import re
from collections.abc import Iterator

from executor.catalog.declarations import ToolDeclaration
from executor.catalog.lookup import current_catalog
from executor.catalog.search import search
from executor.catalog.search_terms import PARTIAL, terms
from executor.kinds import KINDS
from executor.pipeline.caching import is_cacheable
from registry.definitions import Definition, Plan, Schema
from registry.identity import Identity

_MENTIONS_RESULT = re.compile(r"\b(return|result|give|yield|list|answer|output|respon)", re.IGNORECASE)
_MENTIONS_FAILURE = re.compile(
    r"\b(fail|error|raise|not[ _]found|unknown|missing|invalid|if no|unless)", re.IGNORECASE
)
_NEAR_DUPLICATE_SHARE = 0.75  # The share of their words that two descriptions have in common.


def advise(author: Identity, name: str, definition: Definition, plan: Plan) -> list[str]:
    """Return a suggestion for each thing that would make a model more likely to misuse the tool."""
    declaration = ToolDeclaration(name, definition)
    return [
        *_vague_description(name, declaration.description),
        *_undescribed_parameters(declaration.parameters),
        *_undescribed_outcomes(definition, declaration.description),
        *_undeclared_writes(definition, plan),
        *_useless_cache(definition, plan),
        *_near_duplicates(author, name, declaration.description),
    ]


def _words(text: str) -> set[str]:
    """Return the text's search terms, without those that only suggest a match."""
    return {term for term in terms(text) if not term.startswith(PARTIAL)}


def _vague_description(name: str, description: str) -> Iterator[str]:
    if len(_words(description) - _words(name)) < 2:
        yield (
            "The description is vague: it says little more than the name. "
            "Say what the tool does, and when to use it."
        )


def _undescribed_parameters(parameters: Schema) -> Iterator[str]:
    names = [
        name
        for name, schema in parameters.get("properties", {}).items()
        if not (isinstance(schema, dict) and schema.get("description"))
    ]
    if names:
        listed = ", ".join(names[:20])
        yield f"These parameters have no description: {listed}. Say what each means, with an example."


def _undescribed_outcomes(definition: Definition, description: str) -> Iterator[str]:
    if not description.isascii():  # The patterns know only English words.
        return
    if definition.returns is None and not _MENTIONS_RESULT.search(description):
        yield "Nothing describes the result. Say what the tool returns, or give a returns schema."
    can_fail = KINDS[definition.kind].is_expected_to_fail(definition.spec)
    if can_fail and not _MENTIONS_FAILURE.search(description):
        yield "Nothing says when it fails. Say so, and what the model should do then."


def _undeclared_writes(definition: Definition, plan: Plan) -> Iterator[str]:
    writers = [
        tool
        for tool in plan.tools
        if (entry := current_catalog().entry_ignoring_access(tool)) and entry.version.writes
    ]
    if writers and definition.effect == "read":
        yield f"Its effect is read, but it can call {writers[0]}, which writes. Clients will think it harmless."


def _useless_cache(definition: Definition, plan: Plan) -> Iterator[str]:
    if definition.cache and not is_cacheable(plan):
        yield "The cache time has no effect, because this tool calls others. Cache those instead."


def _near_duplicates(author: Identity, name: str, description: str) -> Iterator[str]:
    words = _words(description)
    if not words:
        return
    for other in search(current_catalog(), author, description, 3):
        other_words = _words(other.description)
        is_similar = len(words & other_words) >= _NEAR_DUPLICATE_SHARE * len(words | other_words)
        if is_similar and other.name != name:
            yield f"This is a near-duplicate of {other.name}. Say in each description when to use which."
