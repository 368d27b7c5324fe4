"""Fills a benchmark's database directly, which is far quicker than the API: `python -m benchmarks.seed WHAT COUNT`."""

import itertools
import random
import sys
import time
from typing import Any

import django

_random = random.Random(0)
_WORDS = ["".join(_random.choices("abcdefghilmnoprstu", k=_random.randint(4, 9))) for _ in range(5000)]
_BY_ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))


def words(count: int) -> list[str]:
    """Made-up words, of which a few are common and most are rare, as in real text."""
    return _random.choices(_WORDS, cum_weights=_BY_ZIPF, k=count)


def _described() -> dict[str, Any]:
    properties = {name: {"type": "string", "description": " ".join(words(6))} for name in words(3)}
    return {"description": " ".join(words(15)), "parameters": {"type": "object", "properties": properties}}


def add_tools(total: int) -> None:
    """Copies of the tool `add`, each described in its own way, until there are that many."""
    from administration.changes import changing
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


def add_records(count: int) -> None:
    """Signed and sealed calls over the last 30 days, most of them to a few tools and by a few callers."""
    from executor.audit import records, sealing
    from executor.call.request import Call
    from executor.call.state import Arguments, CallState, Outcome, Privacy, Resolution
    from executor.catalog.entries import CatalogEntry, compiled_version
    from executor.core.errors import Failure
    from executor.storage.group_commit import Database
    from registry.identity import Identity
    from registry.models import Tool

    tools = list(Tool.objects.order_by("pk").values_list("name", "pk"))
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(tools) + 1)))
    version = compiled_version(Tool.objects.get(name="add").newest.pk)
    database = Database(durable=False)
    now = time.time()

    def record(number: int) -> records.PendingRecord:
        [(name, pk)] = _random.choices(tools, cum_weights=weights)
        call = Call(
            Identity(f"app-{int(_random.expovariate(0.5))}"),
            name,
            arguments=None,
            door=_random.choice(["rest", "mcp"]),
            user_id=f"user-{_random.randrange(5000)}",
            session_id=f"session-{number // 20}",
        )
        outcome = Outcome(
            result_text=str(number + 3),
            duration_ms=round(_random.lognormvariate(2 + pk % 3, 1), 2),
            cached=_random.random() < 0.2,
            failure=Failure("tool_error", "The tool failed.") if _random.random() < 0.02 else None,
        )
        state = CallState(
            call,
            started_at=now - 30 * 86400 * (1 - number / count),
            resolution=Resolution(CatalogEntry(pk, version), version),
            privacy=Privacy(is_known=True),
            arguments=Arguments({"a": number, "b": 3}),
            outcome=outcome,
        )
        return records.record_for(state, state.outcome_code)

    for start in range(0, count, 1000):
        records.store(database, [record(number) for number in range(start, min(count, start + 1000))])
    sealing.seal_all()


if __name__ == "__main__":
    django.setup()
    {"tools": add_tools, "records": add_records}[sys.argv[1]](int(sys.argv[2]))
