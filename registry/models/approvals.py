from typing import Any, Self

from django.db import models
from django.db.models import Q
from django.utils import timezone

from registry.fields import JSONTextField
from registry.identity import Identity
from registry.models.tools import Tool

STATES = PENDING, APPROVED, DENIED, USED, EXPIRED = "pending", "approved", "denied", "used", "expired"


class ApprovalQuerySet(models.QuerySet["Approval"]):
    def in_state(self, state: str) -> Self:
        if state == EXPIRED:
            return self.filter(state__in=(PENDING, APPROVED), expires_at__lte=timezone.now())
        live = Q(expires_at__gt=timezone.now()) if state in (PENDING, APPROVED) else Q()
        return self.filter(live, state=state)

    def within_authority_of(self, identity: Identity) -> Self:
        """Every guarded tool counts, or a team could wrap another's tool and approve the call itself."""
        if identity.may_everywhere("approve"):
            return self.all()
        if not identity.may_somewhere("approve"):
            return self.none()
        return self.exclude(guarded__in=Tool.objects.exclude(owner__name__in=identity.owners("approve")))

    def readable_by(self, identity: Identity) -> Self:
        own = self.filter(scope=identity.scope)
        if identity.fixed_user_id:
            own = own.filter(user_id=identity.fixed_user_id)
        return own | self.filter(pk__in=self.within_authority_of(identity).values("pk"))


class Approval(models.Model):
    id = models.CharField(max_length=36, primary_key=True)
    fingerprint = models.CharField(max_length=64, db_index=True)  # Of all that it is bound to.
    # The fingerprint again, for as long as the same call must not make another request.
    standing = models.CharField(max_length=64, unique=True, null=True)  # noqa: DJ001
    state = models.CharField(max_length=8, default=PENDING)
    scope = models.CharField(max_length=128)
    caller = models.CharField(max_length=128)
    user_id = models.CharField(max_length=256, blank=True)
    session_id = models.CharField(max_length=256, blank=True)
    tool = models.CharField(max_length=64)
    version = models.PositiveIntegerField(null=True)
    arguments = JSONTextField()
    forgetful = models.BooleanField(default=False)  # The arguments go once nobody need see them.
    covers = JSONTextField()  # The other tools that the call can reach.
    guarded = models.ManyToManyField(Tool, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField()
    decided_at = models.DateTimeField(null=True)
    decided_by = models.CharField(max_length=128, blank=True)
    reason = models.TextField(blank=True)
    used_by = models.CharField(max_length=36, blank=True)
    announce_at = models.DateTimeField(null=True)

    objects = ApprovalQuerySet.as_manager()

    class Meta:
        indexes = [models.Index(fields=["state", "expires_at"], name="approval_by_state")]

    def __str__(self) -> str:
        return self.id

    @property
    def status(self) -> str:
        return (
            EXPIRED if self.state in (PENDING, APPROVED) and self.expires_at <= timezone.now() else self.state
        )

    def document(self) -> dict[str, Any]:
        optional = ("user_id", "session_id", "decided_by", "reason", "used_by")
        moments = ("created_at", "expires_at", "decided_at")
        return {
            "id": self.id,
            "status": self.status,
            **{name: getattr(self, name) for name in ("tool", "version", "caller", "arguments", "covers")},
            **{name: getattr(self, name) or None for name in optional},
            **{name: getattr(self, name) and getattr(self, name).isoformat() for name in moments},
        }
