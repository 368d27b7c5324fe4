"""From a function to a JSON Schema, and from JSON arguments to its annotated types.

This runs inside sandbox workers, so nothing here imports Django.
"""
