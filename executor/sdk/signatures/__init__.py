"""Derives a JSON Schema from a function's signature, and converts JSON arguments to the annotated types.

This runs inside sandbox workers, so nothing here imports Django.
"""
