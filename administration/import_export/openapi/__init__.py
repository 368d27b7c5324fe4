"""Imports an OpenAPI document as HTTP tools. Start reading at `importing.py`."""
