"""A model in a loop with the caller's tools."""
