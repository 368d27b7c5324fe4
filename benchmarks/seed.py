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
    """Made up, and as unevenly common as real ones."""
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
    from executor.call.state import Call, CallState
    from executor.catalog.lookup import CatalogEntry, compiled_version
    from executor.core.errors import Failure
    from executor.storage.group_commit import Database
    from registry.identity import Identity
    from registry.models import Tool

    tools = list(Tool.objects.order_by("pk").values_list("name", "pk"))
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(tools) + 1)))
    version, database, now = (
        compiled_version(Tool.objects.get(name="add").newest.pk),
        Database(durable=False),
        time.time(),
    )

    def row(number: int) -> tuple[records.SignedRow, bool]:
        [(name, pk)] = _random.choices(tools, cum_weights=weights)
        call = Call(
            Identity(f"app-{int(_random.expovariate(0.5))}"), name, None, _random.choice(["rest", "mcp"])
        )
        call.user_id, call.session_id = f"user-{_random.randrange(5000)}", f"session-{number // 20}"
        reply = CallState(
            call,
            started_at=now - 30 * 86400 * (1 - number / count),
            entry=CatalogEntry(pk, version),
            version=version,
        )
        reply.arguments, reply.result_text = {"a": number, "b": 3}, str(number + 3)
        reply.duration_ms, reply.cached = (
            round(_random.lognormvariate(2 + pk % 3, 1), 2),
            _random.random() < 0.2,
        )
        reply.failure = Failure("tool_error", "The tool failed.") if _random.random() < 0.02 else None
        return records.row_for(reply, "tool_error" if reply.failure else "ok"), False

    for start in range(0, count, 1000):
        records.store(database, [row(number) for number in range(start, min(count, start + 1000))])
    sealing.seal_all()


if __name__ == "__main__":
    django.setup()
    {"tools": add_tools, "records": add_records}[sys.argv[1]](int(sys.argv[2]))
