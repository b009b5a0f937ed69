"""`AgentConfig` and `RunPolicy`, their files, and how changes to them are merged."""
