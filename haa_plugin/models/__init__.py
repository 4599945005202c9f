"""The re-identification models: architectures, configs, the named variants, and serialization."""
