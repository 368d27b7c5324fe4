"""The SQL engines."""
