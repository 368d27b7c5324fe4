"""What is stored: models, querysets and migrations. Nothing here runs a tool."""
