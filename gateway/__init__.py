"""The interfaces that programs and models use: REST, MCP, the providers' formats and the agent loop."""
