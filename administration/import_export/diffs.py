"""Shows an entry of the change log as a diff of its YAML."""

import difflib
from typing import Any

from administration.import_export import yamltext
from registry.models import Change

# Toolcrib keeps these up to date itself, so they would clutter every diff.
_HIDDEN_FIELDS = ("version", "state", "published_version", "draft_version", "withdrawn_versions", "derived")


def _yaml_lines(document: dict[str, Any] | None) -> list[str]:
    kept = {name: value for name, value in (document or {}).items() if name not in _HIDDEN_FIELDS}
    return yamltext.dump(kept).splitlines() if kept else []


def diff_of(change: Change) -> str:
    """Return a unified diff without its headers, and with "…" between its hunks."""
    lines = list(
        difflib.unified_diff(_yaml_lines(change.before), _yaml_lines(change.after), n=2, lineterm="")
    )
    body = lines[3:]  # The first lines name the two files and the first hunk.
    return "\n".join("…" if line.startswith("@") else line for line in body)
