"""Ranks tools by BM25F over their names, descriptions and parameters."""

import heapq
import math
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from executor.catalog.declarations import ToolDeclaration, declarations_for
from executor.catalog.lookup import Catalog
from executor.catalog.search_terms import PARTIAL, terms
from registry.identity import Identity


class _Field(NamedTuple):
    weight: float
    # BM25 compares a field's length with the average. A fixed one lets a tool be indexed without the others.
    usual_length: int


_NAME = _Field(weight=3.0, usual_length=6)
_DESCRIPTION = _Field(weight=1.5, usual_length=24)
_PARAMETERS = _Field(weight=1.0, usual_length=60)
_K1 = 1.2  # This is how soon more repeats of a term stop counting.
_B = 0.75  # This is how much a long field dilutes its terms.
_PARTIAL_TERM_WEIGHT = 0.5
_MAX_QUERY_TERMS = 200


def _schema_text(schema: Any) -> Iterator[str]:
    """The property names, descriptions, titles and allowed strings in a schema."""
    if isinstance(schema, list):
        for item in schema:
            yield from _schema_text(item)
    elif isinstance(schema, dict):
        for keyword, value in schema.items():
            if keyword == "properties" and isinstance(value, dict):
                yield from value
                yield from _schema_text(list(value.values()))
            elif keyword in ("description", "title", "enum"):
                yield from (
                    text for text in (value if isinstance(value, list) else [value]) if isinstance(text, str)
                )
            else:
                yield from _schema_text(value)


def _term_weights(tool: ToolDeclaration) -> dict[str, float]:
    """How strongly the tool is about each of its terms, from 0 to 1."""
    parameters = " ".join(_schema_text(tool.parameters))[:20_000]
    frequencies: dict[str, float] = defaultdict(float)
    for field, text in ((_NAME, tool.name), (_DESCRIPTION, tool.description), (_PARAMETERS, parameters)):
        field_terms = terms(text)
        weight = field.weight / (1 - _B + _B * len(field_terms) / field.usual_length)
        for term, count in Counter(field_terms).items():
            frequencies[term] += weight * count
    return {term: frequency / (frequency + _K1) for term, frequency in frequencies.items()}


class _Index:
    """An inverted index, shared by all callers, of every tool that one of them has searched among."""

    def __init__(self) -> None:
        self.weights_by_term: dict[str, dict[str, float]] = defaultdict(dict)
        self.tools: dict[str, ToolDeclaration] = {}
        self.lock = threading.Lock()

    def add(self, tools: dict[str, ToolDeclaration]) -> None:
        """Indexes the tools that are new, and replaces those that have another version."""
        with self.lock:
            for name, tool in tools.items():
                if (indexed := self.tools.get(name)) is not tool:
                    for term in _term_weights(indexed) if indexed else ():
                        del self.weights_by_term[term][name]
                    for term, weight in _term_weights(tool).items():
                        self.weights_by_term[term][name] = weight
                    self.tools[name] = tool

    def scores(self, query: str) -> dict[str, float]:
        """The score of each tool that has a term of the query, by name."""
        scores: dict[str, float] = defaultdict(float)
        with self.lock:
            for term in list(dict.fromkeys(terms(query[:4000])))[:_MAX_QUERY_TERMS]:
                weights = self.weights_by_term.get(term, {})
                idf = math.log(1 + (len(self.tools) - len(weights) + 0.5) / (len(weights) + 0.5))
                if term.startswith(PARTIAL):
                    idf *= _PARTIAL_TERM_WEIGHT
                for name, weight in weights.items():
                    scores[name] += idf * weight
        return scores


_index = _Index()


def search(catalog: Catalog, identity: Identity, query: str, limit: int) -> list[ToolDeclaration]:
    """The best matches among the tools that the identity may call. A tool's exact name comes first."""
    visible = declarations_for(catalog, identity)
    catalog.remember(("indexed", identity.visibility), lambda: _index.add(visible))
    scores = _index.scores(query)
    if query.strip() in visible:
        scores[query.strip()] = math.inf
    best = heapq.nlargest(limit, filter(visible.__contains__, scores), key=scores.__getitem__)
    return [visible[name] for name in best]
