"""Building blocks in plain torch, which read no config and no files."""
