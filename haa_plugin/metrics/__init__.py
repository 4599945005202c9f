"""Distances, re-ranking and retrieval metrics, as pure functions."""
