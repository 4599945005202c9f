"""Synthetic pedestrians, so that demos, tests and figures need no photographs."""
