"""JSON Schema: checking one when it is saved, and judging, explaining, repairing and masking values by it."""
