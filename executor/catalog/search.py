"""Ranks tools by BM25F over their names, descriptions and parameters."""

import heapq
import math
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from executor.catalog.declarations import ToolDeclaration, declarations_for
from executor.catalog.lookup import Catalog
from executor.catalog.search_terms import LOOSE, terms
from registry.identity import Identity

# For the name, description and parameters: its weight, and its usual number of terms. Fixed lengths let a
# tool be indexed without touching the others.
_FIELDS = ((3.0, 6), (1.5, 24), (1.0, 60))
_SATURATION, _LENGTH_EFFECT, _LOOSE_WEIGHT = 1.2, 0.75, 0.5
_MOST_QUERY_TERMS = 200


def _schema_text(schema: Any) -> Iterator[str]:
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


def _weights(offer: ToolDeclaration) -> dict[str, float]:
    texts = (offer.name, offer.description, " ".join(_schema_text(offer.parameters))[:20_000])
    frequency: dict[str, float] = defaultdict(float)
    for text, (weight, usual) in zip(texts, _FIELDS, strict=True):
        found = terms(text)
        share = weight / (1 - _LENGTH_EFFECT + _LENGTH_EFFECT * len(found) / usual)
        for term, count in Counter(found).items():
            frequency[term] += share * count
    return {term: amount / (amount + _SATURATION) for term, amount in frequency.items()}


class _Index:
    """Of every version that anyone has searched. A search then keeps only its caller's."""

    def __init__(self) -> None:
        self.postings: dict[str, dict[str, float]] = defaultdict(dict)
        self.by_name: dict[str, ToolDeclaration] = {}
        self.lock = threading.Lock()

    def include(self, offers: dict[str, ToolDeclaration]) -> None:
        with self.lock:
            for name, offer in offers.items():
                if (former := self.by_name.get(name)) is not offer:
                    for term in _weights(former) if former else ():
                        del self.postings[term][name]
                    for term, weight in _weights(offer).items():
                        self.postings[term][name] = weight
                    self.by_name[name] = offer

    def scores(self, query: str) -> dict[str, float]:
        scores: dict[str, float] = defaultdict(float)
        with self.lock:
            wanted = list(dict.fromkeys(terms(query[:4000])))[:_MOST_QUERY_TERMS]
            for term in wanted:
                holders = self.postings.get(term, {})
                rarity = math.log(1 + (len(self.by_name) - len(holders) + 0.5) / (len(holders) + 0.5))
                rarity *= _LOOSE_WEIGHT if term[0] == LOOSE else 1
                for name, weight in holders.items():
                    scores[name] += rarity * weight
        return scores


_index = _Index()


def search(catalog: Catalog, identity: Identity, query: str, limit: int) -> list[ToolDeclaration]:
    offers = declarations_for(catalog, identity)
    catalog.remember(("indexed", identity.admin, identity.roles), lambda: _index.include(offers))
    scores = _index.scores(query)
    if query.strip() in offers:
        scores[query.strip()] = math.inf
    return [
        offers[name]
        for name in heapq.nlargest(limit, filter(offers.__contains__, scores), key=scores.__getitem__)
    ]
