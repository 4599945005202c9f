"""Tasks that the trainer runs: each defines its batches, its step and its state."""
