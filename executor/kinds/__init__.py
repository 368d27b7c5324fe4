"""Each kind of tool is one module with `SPEC`, `check` and `run`. None authorizes, caches or audits."""

from executor.kinds import function, http, python, sql, workflow
from executor.kinds.base import Kind

KINDS: dict[str, Kind] = {
    "python": python,
    "sql": sql,
    "http": http,
    "function": function,
    "workflow": workflow,
}
