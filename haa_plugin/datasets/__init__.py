"""Readers of published and custom datasets, derived protocols, and dataset validation."""
