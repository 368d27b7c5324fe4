"""Fills a benchmark's database directly, which is far quicker than the API: `python -m benchmarks.seed WHAT COUNT`."""

import itertools
import random
import sys
from typing import Any

import django

_random = random.Random(0)
_WORDS = ["".join(_random.choices("abcdefghilmnoprstu", k=_random.randint(4, 9))) for _ in range(5000)]
_BY_ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))


def words(count: int) -> list[str]:
    """Made up, and as unevenly common as real ones."""
    return _random.choices(_WORDS, cum_weights=_BY_ZIPF, k=count)


def _described() -> dict[str, Any]:
    properties = {name: {"type": "string", "description": " ".join(words(6))} for name in words(3)}
    return {"description": " ".join(words(15)), "parameters": {"type": "object", "properties": properties}}


def add_tools(total: int) -> None:
    """Copies of the tool `add`, each described in its own way, until there are that many."""
    from executor.actions.changes import changing
    from registry.models import Role, Tool, ToolVersion

    model, role = Tool.objects.get(name="add").newest, Role.objects.get(name="bench")
    with changing():
        numbers = range(Tool.objects.count(), total)
        tools = Tool.objects.bulk_create(Tool(name=f"{'_'.join(words(2))}_{n}", revision=1) for n in numbers)
        shared = {
            name: getattr(model, name) for name in ("written", "plan", "kind", "digest", "published_at")
        }
        for tool in tools:
            derived = model.derived | _described()
            tool.latest = tool.published = ToolVersion.objects.create(
                tool=tool, number=1, derived=derived, description=derived["description"], **shared
            )
        Tool.objects.bulk_update(tools, ["latest", "published"], 200)
        role.tools.add(*tools)


if __name__ == "__main__":
    django.setup()
    {"tools": add_tools}[sys.argv[1]](int(sys.argv[2]))
