"""The trainer, its tasks, losses, optimizers and samplers."""
