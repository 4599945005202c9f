"""Unsupervised domain adaptation: pseudo-labels, camera normalization and self-training."""
