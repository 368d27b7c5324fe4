"""Finds tools: by name for a call, and by listing or search for a model or a person."""
