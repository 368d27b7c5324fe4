"""What happens: the call pipeline, tool kinds, the sandbox, and the actions that change stored state."""
