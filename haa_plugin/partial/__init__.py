"""Partial re-identification: joint detection, alignment to a full-body canvas, and inpainting."""
