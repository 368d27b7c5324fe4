"""The checks that a tool's definition passes before it goes live."""
