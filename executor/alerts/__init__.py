"""Tells webhooks of events. `outbox` stores an alert, and `sending` delivers it later."""
