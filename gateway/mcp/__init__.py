"""The Model Context Protocol, as stateless Streamable HTTP."""
