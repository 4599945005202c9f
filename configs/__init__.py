"""Recipes, usable by name: ``haa train --config-file NAME``."""
