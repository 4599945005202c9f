"""The backends that compute features. Only ``pytorch.py`` imports torch when it is imported."""
