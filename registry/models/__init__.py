"""Django's models, in one module for each subject."""

from registry.models.access import ApiKey, Caller, ProviderLink, Role
from registry.models.accounts import ConnectedAccount
from registry.models.approvals import Approval
from registry.models.audit import CallRecord, Change, Seal, Verification
from registry.models.canaries import Canary, CanaryTally
from registry.models.connections import Connection, DiscoveredIssuer, McpCheck
from registry.models.environments import Environment
from registry.models.oauth import OAuthAccessToken, OAuthClient, OAuthGrant
from registry.models.state import (
    IdempotencyKey,
    Installation,
    LongCall,
    McpCancellation,
    RateWindow,
    RecentTag,
    SessionState,
)
from registry.models.tools import Tool, ToolVersion
from registry.models.toolsets import Toolset
from registry.models.traffic import Overload, Tally
from registry.models.webhooks import ToolHealth, Webhook, WebhookDelivery

__all__ = [
    "ApiKey",
    "Approval",
    "CallRecord",
    "Caller",
    "Canary",
    "CanaryTally",
    "Change",
    "ConnectedAccount",
    "Connection",
    "DiscoveredIssuer",
    "Environment",
    "IdempotencyKey",
    "Installation",
    "LongCall",
    "McpCancellation",
    "McpCheck",
    "OAuthAccessToken",
    "OAuthClient",
    "OAuthGrant",
    "Overload",
    "ProviderLink",
    "RateWindow",
    "RecentTag",
    "Role",
    "Seal",
    "SessionState",
    "Tally",
    "Tool",
    "ToolHealth",
    "ToolVersion",
    "Toolset",
    "Verification",
    "Webhook",
    "WebhookDelivery",
]
