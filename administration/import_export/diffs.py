"""Shows an entry of the change log as a diff of its YAML."""

import difflib
from typing import Any

from administration.import_export import yamltext
from registry.models import Change

# Toolcrib keeps these up to date itself, so they would clutter every diff.
_HIDDEN_FIELDS = ("version", "state", "published_version", "draft_version", "withdrawn_versions", "derived")


def _lines(value: Any) -> list[str]:
    if value in (None, "", {}):
        return []
    return (
        value.split("\n")
        if isinstance(value, str)
        else yamltext.dump(value).removesuffix("...\n").splitlines()
    )


def line_diff(before: Any, after: Any) -> str:
    """Return a unified diff of two texts or documents, without its headers, and with "…" between its hunks."""
    lines = list(difflib.unified_diff(_lines(before), _lines(after), n=2, lineterm=""))
    body = lines[3:]  # The first lines name the two files and the first hunk.
    return "\n".join("…" if line.startswith("@") else line for line in body)


def diff_of(change: Change) -> str:
    before, after = (
        {name: value for name, value in (document or {}).items() if name not in _HIDDEN_FIELDS}
        for document in (change.before, change.after)
    )
    return line_diff(before, after)
