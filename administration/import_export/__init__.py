"""Definitions as files: export and apply, and OpenAPI import."""
