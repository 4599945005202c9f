"""Feature extraction, inference backends and export."""
