"""Python types as JSON Schema, JSON checked against a schema, and checked JSON as Python values."""
