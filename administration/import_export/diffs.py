import difflib
from typing import Any

from administration.import_export import yamltext
from registry.models import Change

_BOOKKEEPING = ("version", "state", "published_version", "draft_version", "withdrawn_versions", "derived")


def _lines(document: dict[str, Any] | None) -> list[str]:
    kept = {name: value for name, value in (document or {}).items() if name not in _BOOKKEEPING}
    return yamltext.dump(kept).splitlines() if kept else []


def diff_of(change: Change) -> str:
    lines = list(difflib.unified_diff(_lines(change.before), _lines(change.after), n=2, lineterm=""))
    return "\n".join("…" if line[0] == "@" else line for line in lines[3:])
