"""The one answer to "what would this change break?", for the pages, the API and the commands."""
