"""The stored data: models, querysets and migrations. Nothing here runs a tool."""
