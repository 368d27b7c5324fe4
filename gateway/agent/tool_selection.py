"""Chooses the tools that a model is offered."""

from executor.catalog.declarations import ToolDeclaration, declarations_for
from executor.catalog.lookup import current_catalog
from executor.catalog.search import search
from gateway import discovery
from registry.identity import Identity

MAX_OFFERED = 64
_MATCHES_FOR_PROMPT = 20


def tools_for(
    identity: Identity, prompt: str, preferred: list[str], limit: int = MAX_OFFERED
) -> list[ToolDeclaration]:
    """Returns all the caller's tools or, if there are more than `limit`, the likeliest and the tool that finds more.

    The likeliest are those named in `preferred`, last first, and then those that match the prompt.
    """
    catalog = current_catalog()
    tools = declarations_for(catalog, identity)
    if len(tools) <= limit:
        return list(tools.values())
    matches = search(catalog, identity, prompt, _MATCHES_FOR_PROMPT)
    names = dict.fromkeys([*reversed(preferred), *(tool.name for tool in matches)])
    chosen = [tools[name] for name in names if name in tools and name != discovery.SEARCH.name]
    return [discovery.SEARCH, *chosen[:limit]]
