"""JSON Schema: checking a schema when it is saved, and using it to validate, repair and mask values."""
