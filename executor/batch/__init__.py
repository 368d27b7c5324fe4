"""Several calls as one: a model's turn, a batch, or a workflow."""
