"""How one approval covers the calls that the approved tool makes in turn."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class ApprovalGrant:
    """What an approver allowed along with the call itself."""

    approval_id: str = ""
    # The approver saw these tools, in these versions, as those that the call may lead to.
    versions: dict[str, int | None] = field(default_factory=dict)
    # Each of those that needs approval may be called once. Its name is popped, which is atomic.
    permits: dict[str, bool] = field(default_factory=dict)

    def covers(self, tool: str, version: int | None) -> bool:
        return self.versions.get(tool) == version

    def take_permit(self, tool: str) -> bool:
        return self.permits.pop(tool, False)


@dataclass(frozen=True)
class InheritedApproval:
    """The grant of a call higher up, which a nested call must use instead of asking for its own approval."""

    grant: ApprovalGrant
    covers_callers: bool = True  # Every call between that one and this one runs a version that was approved.
