"""The configuration schema, its loader and its resolver."""
