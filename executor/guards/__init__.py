"""What stops a wrong, repeated or costly call: approvals, idempotency keys and quotas."""
