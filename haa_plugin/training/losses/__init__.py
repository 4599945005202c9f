"""Loss modules, and their equations as pure functions."""
