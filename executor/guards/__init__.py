"""What stops an unauthorized, repeated or costly call: keys, rate limits, approvals, idempotency and quotas."""
