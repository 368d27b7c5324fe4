"""What the editor holds for a new tool of each kind."""

from typing import Any, NamedTuple


class Starter(NamedTuple):
    name: str
    arguments: dict[str, Any]
    definition: dict[str, Any]


_GREET = '''def greet(name: str, excited: bool = False) -> str:
    """Return a greeting for someone.

    Args:
        name: Who to greet.
        excited: Whether to end with an exclamation mark.
    """
    return f"Hello, {name}" + ("!" if excited else ".")
'''
_STEPS = [
    {"id": "found", "tool": "search_courses", "arguments": {"query": "{{input.topic}}"}},
    {"id": "first", "tool": "get_course", "arguments": {"id": "{{steps.found.result.rows.0.id}}"}},
]


STARTERS = {
    "python": Starter("greet", {"name": "Ada"}, {"spec": {"code": _GREET}}),
    "sql": Starter(
        "courses_by_level",
        {"level": "beginner"},
        {
            "description": "List the courses of one level, with their length in weeks.",
            "spec": {"query": "SELECT id, title, weeks\nFROM courses\nWHERE level = :level\n"},
        },
    ),
    "http": Starter(
        "get_item",
        {"id": 1},
        {
            "description": "Return one item. Fails with not_found if there is none.",
            "spec": {"path": "/items/{id}"},
        },
    ),
    "workflow": Starter(
        "first_course",
        {"topic": "SQL"},
        {
            "description": "Return the first course on a topic. Fails if there is none.",
            "effect": "read",
            "spec": {"steps": _STEPS},
        },
    ),
}
