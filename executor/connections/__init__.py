"""Reaches other systems through a connection: HTTP services, SQL databases and model providers."""
