"""Every import and patch of torchreid, and the adapters to its engines and data managers."""
