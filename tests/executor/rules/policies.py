"""Rules and outcomes that these tests share."""

DENIED = (403, "denied_by_rule")
ASKED = (403, "approval_required")


def deny(when, **fields):
    return {"when": when, "then": "deny", **fields}


def ask(when, **fields):
    return {"when": when, "then": "require_approval", **fields}
