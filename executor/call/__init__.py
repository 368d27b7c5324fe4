"""The state of one call, which the guards, the pipeline and the audit log share."""
