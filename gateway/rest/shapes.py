"""The JSON Schemas of requests and replies. All go into the OpenAPI document, and some validate bodies."""

from administration import rule_replay
from administration.import_export.applying import BUNDLE
from administration.publishing import documents
from executor.connections.kinds import CONNECTION_KINDS
from executor.connections.providers import PROVIDERS
from executor.kinds import KINDS
from executor.kinds.step_graph import STEP_FIELDS
from executor.schemas.builders import LABEL, Schema, record
from registry.models.state import ENDED, QUEUED, STARTED

TEXT = {"type": "string"}
NUMBER = {"type": "number"}
FLAG = {"type": "boolean"}
INTEGER = {"type": "integer"}
TIMESTAMP = {"type": "string", "format": "date-time"}
VERSION = {"type": ["integer", "null"], "minimum": 1, "maximum": 2**31 - 1}


def nullable(schema: Schema) -> Schema:
    return schema | {"type": [schema["type"], "null"]}


def reference(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _reply(properties: Schema, optional: Schema | None = None) -> Schema:
    """Returns the schema of a reply. It allows other properties, so that a later release can add some."""
    return {"type": "object", "properties": properties | (optional or {}), "required": list(properties)}


def _list_of(schema: Schema) -> Schema:
    return {"type": "array", "items": schema}


def page_of(name: str) -> Schema:
    return _reply({"results": _list_of(reference(name)), "next": nullable(TEXT)})


CALLS = _reply(
    page_of("Call")["properties"],
    {
        "cursor": TEXT | {"description": "With `after`: what to send as that next."},
        "warnings": _list_of(TEXT),
    },
)
_ARGUMENTS = {"type": ["object", "string", "null"], "description": "An object, or the JSON text of one."}
_USER_AND_SESSION = {"user_id": nullable(LABEL), "session_id": nullable(LABEL)}
_TOOLSET = {"toolset": nullable(TEXT) | {"description": "Only the tools of this toolset."}}
PROVIDER = {"enum": list(PROVIDERS)}
MODEL_TURN = record(
    {
        "provider": PROVIDER,
        "message": {"description": "As its SDK returned it."},
        **_TOOLSET,
        **_USER_AND_SESSION,
    },
    "provider",
    "message",
)
_STEP = STEP_FIELDS | {
    "arguments": {"description": "An object or its JSON text. Anything else fails this call alone."}
}
_NAMES = {"type": "array", "items": TEXT, "maxItems": 5000}
MCP_IMPORT = record(
    {
        "only": nullable(_NAMES) | {"description": "The server's names for the tools. By default, all."},
        "prefix": nullable(TEXT),
        **{name: documents.POLICY_FIELDS[name] for name in ("roles", "tags", "owner")},
        "accept_read_only": _NAMES
        | {
            "type": ["boolean", "array"],
            "description": "Whether to believe the server that a tool only reads, or the tools for which to.",
        },
        "digests": {
            "type": "object",
            "additionalProperties": TEXT,
            "description": "Each tool's digest from a dry run. A tool with another, or with none here, is skipped.",
        },
        "publish": FLAG,
        "dry_run": FLAG,
    }
)
_MCP_CANDIDATE = {
    "tool": TEXT,
    "name": TEXT,
    "outcome": {"enum": ["found", "created", "updated", "unchanged", "skipped"]},
    "problem": nullable(TEXT),
    "description": nullable(TEXT),
    "parameters": {"type": ["object", "null"]},
    "returns": {"type": ["object", "boolean", "null"]},
    "effect": {"enum": ["read", "write"]},
    "read_only_hint": FLAG,
    "digest": TEXT,
    "warnings": _list_of(TEXT),
}
_CHANGED_TOOL = {
    "name": TEXT,
    "published_version": INTEGER,
    "draft_version": VERSION,
    "problem": nullable(TEXT),
}
_MCP_CHECK = {
    "connection": TEXT,
    "checked_at": nullable(TIMESTAMP),
    "error": nullable(TEXT),
    "changed": _list_of(_reply(_CHANGED_TOOL)),
    "vanished": _list_of(TEXT),
    "new": _list_of(TEXT),
}
BATCH = record(
    {
        "calls": _list_of(record(_STEP, "tool")),
        "sequential": FLAG,
        "on_failure": {"enum": ["continue", "stop"]},
        **_TOOLSET,
        **_USER_AND_SESSION,
    },
    "calls",
)
PROGRAM = record({"code": TEXT | {"description": "Python source."}, **_TOOLSET, **_USER_AND_SESSION}, "code")
AGENT_RUN = record(
    {
        "connection": TEXT,
        "input": TEXT | {"minLength": 1},
        "max_turns": INTEGER | {"minimum": 1, "maximum": 100},
        "mode": {"enum": ["list", "code"], "description": "By default, code if that is the toolset's mode."},
    }
    | {"tool_choice": {"enum": ["auto", "required"]}, **_TOOLSET, **_USER_AND_SESSION},
    "connection",
)
DECISION = record({"reason": TEXT | {"maxLength": 2000}})
VERSION_CHOICE = record({"version": VERSION})
PUBLICATION = record({"version": VERSION, "canary": record({"percent": documents.CANARY_PERCENT}, "percent")})
_CANARY = {"version": INTEGER, "percent": INTEGER, "started_at": TIMESTAMP}
_CANARY_FIGURES = _reply(
    dict.fromkeys(("version", "calls", "failures"), INTEGER)
    | {name: {"type": ["number", "null"]} for name in ("p50_ms", "p95_ms")}
)
TRIAL = record({"version": VERSION, "arguments": _ARGUMENTS, **_USER_AND_SESSION})

_DETAIL = _reply({"path": TEXT, "message": TEXT}, {"field": TEXT, "line": INTEGER})
_DECIDING_RULES = {
    "rules": _list_of(
        _reply(
            {"number": INTEGER, "then": TEXT, "message": TEXT},
            dict.fromkeys(("when", "problem", "tool"), TEXT),
        )
    )
}
_ERROR = _reply(
    {
        "code": TEXT,
        "message": TEXT,
        "retry": FLAG,
        "fault": {"enum": ["caller", "tool", "upstream", "system"]},
        "details": _list_of(_DETAIL),
    },
    {"approval_id": TEXT, "approval_url": TEXT, "authorization_url": TEXT, "first_call_id": TEXT}
    | {"line": INTEGER}
    | _DECIDING_RULES,
)
_KEY = {
    "id": TEXT,
    "caller": TEXT,
    "user_id": nullable(TEXT),
    "toolset": nullable(TEXT),
    "created_at": TIMESTAMP,
    **dict.fromkeys(("expires_at", "revoked_at", "last_used_at"), nullable(TIMESTAMP)),
}
_OUTPUT = dict.fromkeys(("output", "traceback"), nullable(TEXT))
_ROLLED_BACK = _list_of(_reply({"tool": TEXT, "connection": TEXT, "affected": {"type": "integer"}}))
_UNREADABLE = {
    "unreadable": {"type": "object", "description": "The stored text of each field that is damaged."}
}
_REPAIRS = _list_of(_reply({"path": TEXT, "repair": TEXT}))
_FILE = {"name": nullable(TEXT), "media_type": TEXT}
_ATTACHMENTS = {
    "attachments": _list_of(
        _reply(_FILE | {"data": TEXT | {"contentEncoding": "base64"}}, {"uri": TEXT, "is_text": FLAG})
    ),
    "content": _list_of(_reply({"type": {"enum": ["text", "attachment", "link"]}})),
}
_RECORDED_ATTACHMENTS = {
    "attachments": nullable(_list_of(_reply(_FILE | {"bytes": INTEGER, "sha256": TEXT}))),
    "content": {},
}
_PROGRAM_RUN = {
    "output": TEXT,
    "calls": _list_of(
        _reply(
            {"call_id": TEXT, "tool": TEXT, "line": INTEGER, "ok": FLAG, "wrote": FLAG},
            {"error": _reply({"code": TEXT, "message": TEXT}), "arguments": {}, "result": {}},
        )
    ),
}
_DELIVERY: Schema = {
    **dict.fromkeys(("id", "event", "summary"), TEXT),
    "data": {"type": "object"},
    "created_at": TIMESTAMP,
    "status": {"enum": ["pending", "held", "delivered", "failed"]},
    "next_attempt_at": nullable(TIMESTAMP),
    "attempts": _list_of(
        _reply({"at": TIMESTAMP, "duration_ms": NUMBER, "status": nullable(INTEGER), "error": nullable(TEXT)})
    ),
}


def components() -> dict[str, Schema]:
    """Returns the named schemas. They are built on demand, so that they cover every registered kind."""
    return {
        "Failure": _reply(
            {"ok": {"const": False}, "error": _ERROR}, {"call_id": TEXT, "tool": TEXT} | _PROGRAM_RUN
        ),
        "Invocation": record(
            {"arguments": _ARGUMENTS, **_USER_AND_SESSION, "version": VERSION, "dry_run": nullable(FLAG)}
            | _TOOLSET
        ),
        "Success": _reply(
            {"ok": {"const": True}, "call_id": TEXT, "tool": TEXT, "version": VERSION, "result": {}}
            | {"cached": FLAG, "duration_ms": NUMBER},
            {"dry_run": FLAG, "repairs": _REPAIRS} | _ATTACHMENTS | _DECIDING_RULES,
        ),
        "Accepted": _reply(
            {"ok": {"const": True}, "version": VERSION}
            | dict.fromkeys(("call_id", "tool", "state", "url"), TEXT)
        ),
        "ToolDefinition": documents.tool_schema()
        | {
            "properties": documents.tool_schema()["properties"]
            | {"spec": {"anyOf": [kind.spec_schema for kind in KINDS.values()]}}
        },
        "Policy": record(documents.POLICY_FIELDS),
        "BulkPolicy": documents.BULK_POLICY,
        "BulkChange": _reply(
            dict.fromkeys(("changed", "unchanged"), _list_of(TEXT)), {"warnings": _list_of(TEXT)}
        ),
        "BriefTool": _reply({"name": TEXT, "description": TEXT}),
        "Tool": _reply(
            {"name": TEXT, "version": INTEGER, "description": TEXT, "parameters": {"type": "object"}},
            {
                name: shape
                for name, shape in documents.definition_fields().items()
                if name not in ("description", "parameters")
            }
            | documents.POLICY_FIELDS
            | {
                "state": {"enum": ["draft", "published", "canary", "superseded", "withdrawn"]},
                "canary": _reply(_CANARY),
                "derived": _list_of(TEXT),
            }
            | {"published_version": VERSION, "draft_version": VERSION, "archived": FLAG, "revision": INTEGER}
            | {"updated_at": TIMESTAMP, "warnings": _list_of(TEXT), "advice": _list_of(TEXT)},
        ),
        "VersionChoice": PUBLICATION | {"description": "Only publishing takes `canary`."},
        "Canary": _reply(
            _CANARY
            | {
                "state": {"enum": ["running", "completed", "stopped", "failed"]},
                "started_by": TEXT,
                "ended_at": nullable(TIMESTAMP),
                "reason": nullable(TEXT),
                "verdict": {"enum": ["not_worse", "one_caller", "worse"]},
                "old": _CANARY_FIGURES,
                "new": _CANARY_FIGURES,
            }
        ),
        "Trial": TRIAL,
        "TrialResult": _reply(
            {"ok": FLAG},
            {
                "result": {},
                "error": _ERROR,
                "results": _list_of({}),
                "rolled_back": _ROLLED_BACK,
                **_OUTPUT,
                **_ATTACHMENTS,
            },
        ),
        "Toolset": documents.TOOLSET,
        "Environment": documents.ENVIRONMENT,
        "Webhook": documents.WEBHOOK,
        "WebhookDelivery": _reply(_DELIVERY),
        "WebhookTest": _reply({"ok": FLAG} | _DELIVERY),
        "Role": documents.ROLE,
        "Caller": documents.CALLER,
        "Link": documents.LINK,
        "Connection": {"anyOf": [kind.schema for kind in CONNECTION_KINDS.values()]},
        "McpImport": MCP_IMPORT,
        "McpImported": _reply({"dry_run": FLAG, "tools": _list_of(_reply(_MCP_CANDIDATE))}),
        "McpCheck": _reply(_MCP_CHECK),
        "ConnectionTest": _reply(
            {"ok": FLAG, "message": TEXT, "duration_ms": NUMBER}, {"authorization_url": TEXT}
        ),
        "Account": _reply(
            {"connection": TEXT, "connected_at": TIMESTAMP, "state": {"enum": ["connected", "lapsed"]}}
        ),
        "Disconnected": _reply({"revoked": FLAG}),
        "Definitions": BUNDLE,
        "Applied": _reply(
            {
                "dry_run": FLAG,
                "warnings": _list_of(TEXT),
                "changes": _list_of(_reply(dict.fromkeys(("action", "type", "name", "diff"), TEXT))),
            }
        ),
        "ProviderTools": _reply({"tools": _list_of({}), "warnings": _list_of(TEXT)}),
        "ModelTurn": MODEL_TURN,
        "Messages": _reply(
            {"messages": _list_of({})},
            {"attachments": _list_of(_reply(_FILE | {"data": TEXT, "call": INTEGER, "index": INTEGER}))},
        ),
        "Batch": BATCH,
        "BatchResults": _reply(
            {"results": _list_of({"anyOf": [reference("Success"), reference("Failure")]})}
        ),
        "Program": PROGRAM,
        "ProgramReply": _reply(
            {"ok": {"const": True}, "call_id": TEXT, "result": {}, "duration_ms": NUMBER} | _PROGRAM_RUN,
            _ATTACHMENTS,
        ),
        "Signatures": _reply({"signatures": TEXT}),
        "AgentRun": AGENT_RUN,
        "AgentReply": _reply(
            dict.fromkeys(("answer", "stop_reason", "session_id"), TEXT)
            | {
                "has_answer": FLAG,
                "unsupported": FLAG,
                "calls": _list_of({}),
                "reused": _list_of(TEXT),
                "approvals": _list_of(TEXT),
                "turns": INTEGER,
            }
            | {"usage": _reply({"input_tokens": INTEGER, "output_tokens": INTEGER})}
        ),
        "Decision": DECISION,
        "Approval": _reply(
            dict.fromkeys(("id", "status", "tool", "caller"), TEXT)
            | dict.fromkeys(
                ("user_id", "session_id", "decided_by", "reason", "used_by", "out_of_date"), nullable(TEXT)
            )
            | {
                "created_at": TIMESTAMP,
                "expires_at": TIMESTAMP,
                "decided_at": nullable(TIMESTAMP),
                "version": VERSION,
            }
            | {
                "arguments": {},
                "covers": _list_of(_reply({"tool": TEXT, "version": INTEGER, "requires_approval": FLAG})),
            },
            _DECIDING_RULES,
        ),
        "RulesToReplay": rule_replay.REQUEST,
        "RuleReplay": _reply(
            dict.fromkeys(("calls", "denied", "needs_approval", "refused", "unknown"), INTEGER)
            | {"summary": TEXT, "notes": _list_of(TEXT)}
            | {
                "matches": _list_of(
                    _reply(
                        dict.fromkeys(("call_id", "caller", "outcome", "verdict"), TEXT)
                        | {"started_at": TIMESTAMP, "rules": _list_of(INTEGER), "reason": nullable(TEXT)}
                    )
                )
            }
        ),
        "Explanation": _reply(
            {"tool": TEXT, "caller": TEXT, "allowed": FLAG}
            | {
                "checks": _list_of(
                    _reply(
                        {"check": TEXT, "passes": FLAG, "message": TEXT},
                        {"limit": INTEGER, "remaining": INTEGER, "resets_at": TIMESTAMP, "required": FLAG}
                        | {"certain": FLAG, "tool": TEXT, "connection": TEXT, "rule": INTEGER},
                    )
                )
            }
        ),
        "KeyRequest": documents.KEY,
        "Key": _reply(_KEY),
        "OAuthGrant": _reply(
            dict.fromkeys(("id", "caller", "client", "client_id", "redirect_uri", "path"), TEXT)
            | {"connected_at": TIMESTAMP, "expires_at": TIMESTAMP, "last_used_at": nullable(TIMESTAMP)}
        ),
        "NewKey": _reply(_KEY | {"key": TEXT}),
        "Call": _reply(
            dict.fromkeys(("id", "door", "tool", "caller", "request_id", "outcome"), TEXT)
            | dict.fromkeys(
                ("key_id", "user_id", "session_id", "parent_id", "approval_id", "replay_of"), nullable(TEXT)
            )
            | {
                "started_at": TIMESTAMP,
                "version": VERSION,
                "arguments": {},
                "repairs": _REPAIRS,
                "result": {},
            }
            | {
                "attempts": _list_of(
                    _reply(
                        {"outcome": TEXT, "duration_ms": NUMBER},
                        {"message": TEXT, "steps": {"type": "object"}},
                    )
                )
            }
            | {"error": nullable(_ERROR), "cached": FLAG, "duration_ms": nullable(NUMBER)},
            _OUTPUT
            | {"earlier_outcomes": _list_of(TEXT), "client": TEXT, "build": TEXT}
            | _RECORDED_ATTACHMENTS
            | _DECIDING_RULES
            | _UNREADABLE
            | {"exchanges": {}, "state": {"enum": [QUEUED, STARTED, ENDED]}}
            | {"reply": {"anyOf": [reference("Success"), reference("Failure")]}},
        ),
        "Overload": _reply(
            {"minute": TIMESTAMP, "caller": nullable(TEXT), "requests": INTEGER, "calls": INTEGER}
        ),
        "Change": _reply(
            dict.fromkeys(("actor", "action", "subject_type", "subject"), TEXT)
            | {"id": INTEGER, "at": TIMESTAMP, "before": {}, "after": {}},
            _UNREADABLE,
        ),
    }
