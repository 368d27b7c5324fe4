"""Reaching other systems: HTTP services and SQL databases, by way of a connection."""
