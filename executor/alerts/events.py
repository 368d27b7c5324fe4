"""The events that a webhook can ask for."""

APPROVAL_REQUESTED = "approval.requested"
APPROVAL_DECIDED = "approval.decided"
TOOL_FAILING = "tool.failing"
TOOL_RECOVERED = "tool.recovered"
QUOTA_SPENT = "quota.spent"
CANARY_STOPPED = "canary.stopped"
UPSTREAM_CHANGED = "upstream.changed"
ACCESS_CHANGED = "access.changed"
VERIFICATION_FAILED = "verification.failed"

EVENTS = {
    APPROVAL_REQUESTED: "A call waits for approval",
    APPROVAL_DECIDED: "A call was approved or denied",
    TOOL_FAILING: "A tool started failing",
    TOOL_RECOVERED: "A tool stopped failing",
    QUOTA_SPENT: "A caller ran out of quota",
    CANARY_STOPPED: "A canary was rolled back",
    UPSTREAM_CHANGED: "An MCP server changed a tool",
    ACCESS_CHANGED: "Access was changed",
    VERIFICATION_FAILED: "The audit log failed verification",
}

# Nobody asks for these two. One answers the test button, and the other stands for many alerts of one event.
TEST = "webhook.test"
STORM = "alerts.summarized"
