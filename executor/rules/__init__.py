"""The rules of a tool's policy: conditions in CEL that deny a call, or make it need approval."""
