from registry.models.access import ApiKey, Caller, Role
from registry.models.audit import CallRecord, Change
from registry.models.connections import Connection
from registry.models.state import Installation, RateWindow, SessionState
from registry.models.tools import Tool, ToolVersion

__all__ = [
    "ApiKey",
    "CallRecord",
    "Caller",
    "Change",
    "Connection",
    "Installation",
    "RateWindow",
    "Role",
    "SessionState",
    "Tool",
    "ToolVersion",
]
